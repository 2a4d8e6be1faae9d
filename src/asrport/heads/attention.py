"""An attention decoder, as in Canary and Cohere Transcribe: it writes the text after a prompt.

The encoder's graph ends with every decoder layer's keys and values, so they are made once for a
clip. The decoder's graph keeps those of the text in a cache. No token has a time of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from asrport.contract.graph import F32, I64, Port
from asrport.contract.model import HeadSpec, Task, TextDecoderSpec
from asrport.contract.source import EXTRA_TOKENS, SCORED_STEPS
from asrport.contract.weights import Array, Shapes, affine_shapes
from asrport.heads.head import Decoder, Emission, Head, RunnableGraph, token_probability

if TYPE_CHECKING:
    from asrport.network.decoder import DecoderNetwork

EMBEDDING, DECODER_LAYERS = "transf_decoder._embedding", "transf_decoder._decoder.layers"
FINAL_NORM, CLASSIFIER = "transf_decoder._decoder.final_layer_norm", "log_softmax.mlp.layer0"
# The text is taken for a loop once it repeats this often, and over this many tokens.
LOOP_REPEATS, LOOP_TOKENS = 4, 32


def length_without_loop(tokens: Sequence[int]) -> int:
    """How many tokens are left if a loop at their end is cut down to its first round."""
    for period in range(1, len(tokens) // LOOP_REPEATS + 1):
        size = max(LOOP_REPEATS * period, LOOP_TOKENS)
        if size <= len(tokens) and tokens[period - size :] == tokens[-size:-period]:
            return len(tokens) - size + period
    return len(tokens)


class AttentionDecoder(Decoder):
    """Takes a whole clip at once. Its `frame` counts the tokens of the text."""

    blank_ends_text = True

    def __init__(
        self, head: AttentionHead, graphs: Mapping[str, RunnableGraph], task: Task, guards: bool
    ) -> None:
        super().__init__(head.spec.blank_id)
        self.graphs, self.guards, self.positions = graphs, guards, head.text.positions
        self.prompt = self.unseen = head.text.prompt(task)
        self.cache: Array = np.zeros((1, 0, head.spec.encoded_width), np.float32)
        self.steps = 0
        # After a loop, the token with which its second round began.
        self.banned: list[int] = []

    @property
    def can_step(self) -> bool:
        most = min(self.positions, len(self.encoded) + EXTRA_TOKENS) - len(self.prompt)
        # Loops that were cut out count as steps, so that decoding always ends.
        return not self.has_stopped and self.frame < most and self.steps < 2 * most

    def look(self) -> Array:
        frames, self.next_cache = len(self.encoded), self.cache
        feed = {
            "encoded": self.encoded[None],
            "encoded_lengths": np.array([frames]),
            "encoded_mask": np.ones((1, frames), bool),
        }
        one_by_one = "token_decoder" in self.graphs
        graph = self.graphs["token_decoder" if one_by_one else "decoder"]
        for tokens in [[token] for token in self.unseen] if one_by_one else [self.unseen]:
            feed |= {
                "tokens": np.array([tokens]),
                "token_and_position": np.array([[tokens[0], self.next_cache.shape[1]]]),
                "cache": self.next_cache,
                "stacked_cache": self.next_cache[None],
            }
            out = graph(feed)
            self.next_cache = (
                out["next_cache"] if "next_cache" in out else out["next_stacked_cache"][0]
            )
        self.scores = out["token_logits" if "token_logits" in out else "step_log_probs"].ravel()
        self.scores[self.banned] = -np.inf
        return self.scores

    def take(self, token: int) -> None:
        decoded = self.decoded
        if len(decoded.first_scores) < SCORED_STEPS:
            decoded.first_scores.append(self.scores)
        decoded.tokens.append(token)
        decoded.durations.append(0)
        self.steps, self.banned = self.steps + 1, []
        if token == self.blank_id:
            self.has_stopped = True
            return
        decoded.emissions.append(Emission(token, 0, 0, token_probability(self.scores, token)))
        text = [emission.token for emission in decoded.emissions]
        self.frame = length_without_loop(text) if self.guards else len(text)
        if self.frame < len(text):  # go back, and on by another way, so that the rest is not lost
            self.banned = [text[self.frame]]
            del decoded.emissions[self.frame :]
        self.cache = self.next_cache[:, : len(self.prompt) + self.frame - 1]
        self.unseen = [text[self.frame - 1]]

    def finish(self) -> list[Emission]:
        """The tokens, spread evenly over the clip."""
        edges = (
            np.linspace(0, len(self.encoded), len(self.pending) + 1).round().astype(int).tolist()
        )
        return [
            replace(emission, frame=edges[index], frames=edges[index + 1] - edges[index])
            for index, emission in enumerate(self.pending)
        ]


class AttentionHead(Head):
    """A Transformer decoder with its norms first. `blank_id` is the token that ends the text."""

    option = "attention"
    scores_frames = False
    has_times = False
    # These models are trained on clips of up to 30 or 40 s.
    longest_seconds = 30
    takes_task = True
    blank_name = "end of text"

    def __init__(self, spec: HeadSpec) -> None:
        super().__init__(spec)
        assert spec.text_decoder
        self.text: TextDecoderSpec = spec.text_decoder

    @property
    def description(self) -> str:
        return "an attention decoder"

    def projection(self) -> list[list[str]]:
        keys_and_values = [
            f"{DECODER_LAYERS}.{index}.second_sub_layer.{name}_net"
            for index in range(self.text.layers)
            for name in ("key", "value")
        ]
        return [*[["encoder_decoder_proj"]] * self.text.projects_encoder, keys_and_values]

    def tensor_shapes(self, encoder_width: int) -> Shapes:
        text, width, wide = self.text, self.text.width, self.text.feed_forward_width
        shapes: Shapes = {
            f"{EMBEDDING}.token_embedding.weight": (self.spec.classes, width),
            f"{EMBEDDING}.position_embedding.pos_enc": (text.positions, width),
            **affine_shapes(f"{EMBEDDING}.layer_norm", width),
            **affine_shapes(FINAL_NORM, width),
            **affine_shapes(CLASSIFIER, self.spec.classes, width),
        }
        if text.projects_encoder:
            shapes |= affine_shapes("encoder_decoder_proj", width, encoder_width)
        for layer in (f"{DECODER_LAYERS}.{index}" for index in range(text.layers)):
            for number in "123":
                shapes |= affine_shapes(f"{layer}.layer_norm_{number}", width)
            for name in ("query_net", "key_net", "value_net", "out_projection"):
                shapes |= affine_shapes(f"{layer}.first_sub_layer.{name}", width, width)
                shapes |= affine_shapes(f"{layer}.second_sub_layer.{name}", width, width)
            shapes |= affine_shapes(f"{layer}.third_sub_layer.dense_in", wide, width)
            shapes |= affine_shapes(f"{layer}.third_sub_layer.dense_out", width, wide)
        return shapes

    def decoder_ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        width = self.spec.encoded_width
        inputs = (
            Port("input_ids", "tokens", I64, ("batch", "tokens")),
            Port("encoder_outputs", "encoded", F32, ("batch", "encoded_frames", width)),
            Port("encoder_lengths", "encoded_lengths", I64, ("batch",)),
            Port("cache", "cache", F32, ("batch", "past_tokens", width)),
        )
        outputs = (
            Port("token_logits", "token_logits", F32, ("batch", self.spec.classes)),
            Port("next_cache", "next_cache", F32, ("batch", "all_tokens", width)),
        )
        return inputs, outputs

    def decoder_network(self) -> DecoderNetwork:
        from asrport.heads.attention_network import TextDecoder  # needs torch

        return TextDecoder(self.text, self.spec.classes)

    def open_decoder(
        self,
        graphs: Mapping[str, RunnableGraph],
        clip_frames: int | None = None,
        task: Task | None = None,
    ) -> Decoder:
        return AttentionDecoder(self, graphs, task or Task(), guards=clip_frames is None)

    def prompts(self) -> dict[str, list[list[int]]]:
        return {
            name: [self.text.prompt(Task(name, name, wanted)) for wanted in (False, True)]
            for name in self.text.languages
        }

    def rule(self) -> str:
        text = self.text
        without, punctuated = text.punctuation_ids
        return (
            f"To decode, give the decoder an empty cache and a prompt: {list(text.opening_ids)}, "
            f"the token of the spoken language, that of the language to write, {punctuated} for "
            f"punctuation or {without} for none, and {list(text.closing_ids)}. For the default, "
            f"that is {text.prompt(Task())}. Take the best token, and give it to the decoder "
            f"alone, with the new cache. Stop at the end of the text ({self.spec.blank_id}), or "
            f"once there are {text.positions} tokens or {EXTRA_TOKENS} more than frames. Keep each "
            f"piece of audio under {self.longest_seconds} s."
        )
