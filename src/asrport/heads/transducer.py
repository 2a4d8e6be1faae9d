"""RNNT and TDT: a decoder graph scores the next token from one frame and the tokens so far.

TDT also predicts how many frames to move on. RNNT is the same head with no durations.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from asrport.contract.graph import F32, I64, Port
from asrport.contract.model import HeadSpec, Task
from asrport.contract.source import SCORED_STEPS
from asrport.contract.weights import Array, Shapes, Tensors, affine_shapes
from asrport.heads.head import (
    Decoder,
    Emission,
    Head,
    RunnableGraph,
    token_probability,
)

if TYPE_CHECKING:
    from asrport.network.decoder import DecoderNetwork


class TransducerDecoder(Decoder):
    """Carries the prediction network's state from step to step. See `Head.open_decoder`."""

    def __init__(
        self, spec: HeadSpec, graphs: Mapping[str, RunnableGraph], clip_frames: int | None
    ) -> None:
        super().__init__(spec.blank_id)
        self.spec, self.graphs = spec, graphs
        zeros = np.zeros((spec.lstm_layers, 1, spec.lstm_width), np.float32)
        self.state = self.fresh_state = self._state(spec.blank_id, zeros, zeros)
        self.symbols_here = 0
        self.steps_left, self.caps_frames = math.inf, True
        self.stop_ids: tuple[int, ...] = ()
        self.ending_ids = spec.ending_ids if clip_frames is None else ()
        if clip_frames is not None:
            self.caps_frames, self.stop_ids = spec.cap_frame, spec.stop_ids
            if spec.cap_clip:  # generate() counts its start token among the steps
                self.steps_left = spec.max_symbols * clip_frames - 1

    @staticmethod
    def _state(token: int, hidden: Array, cell: Array) -> Tensors:
        count = np.ones(1, np.int32)
        return {"token": np.array([[token]]), "token_count": count, "hidden": hidden, "cell": cell}

    def look(self) -> Array:
        feed = dict.fromkeys(("frame", "wide_frame"), self.present_frame[None, None])
        if "joiner" in self.graphs:  # the prediction network is a graph of its own
            if "prediction" not in self.state:
                self.state = self.state | self.graphs["decoder"](self.state)
            self.out = self.state | self.graphs["joiner"](self.state | feed)
        else:
            self.out = self.graphs["decoder_joint"](self.state | feed)
        roles = ("joint_logits", "token_logits", "duration_logits")
        # [classes + durations]
        self.scores = np.concatenate([self.out[role].ravel() for role in roles if role in self.out])
        return self.scores[: self.spec.classes]

    def take(self, token: int) -> None:
        spec, decoded, scores = self.spec, self.decoded, self.scores
        duration = spec.durations[scores[spec.classes :].argmax()] if spec.durations else 0
        if token == spec.blank_id:
            duration = max(duration, 1)
        else:
            self.state = self._state(token, self.out["next_hidden"], self.out["next_cell"])
            if token in self.ending_ids:  # it expects no more, and would miss what follows
                self.state = self.fresh_state
            probability = token_probability(scores[: spec.classes], token)
            decoded.emissions.append(Emission(token, self.frame, max(duration, 1), probability))
        self.symbols_here += 1
        advance = duration
        if not advance and self.caps_frames and self.symbols_here >= spec.max_symbols:
            advance = 1
        if advance:
            self.frame, self.symbols_here = self.frame + advance, 0
        if len(decoded.first_scores) < SCORED_STEPS:
            decoded.first_scores.append(scores)
        decoded.tokens.append(token)
        decoded.durations.append(duration if spec.durations else advance)
        self.steps_left -= 1
        self.has_stopped = token in self.stop_ids or self.steps_left <= 0


class Transducer(Head):
    """An LSTM prediction network and a joint network."""

    option = "transducer"
    scores_frames = False
    decoder_role = "decoder_joint"

    def projection(self) -> list[list[str]]:
        return [["joint.enc"]]

    def tensor_shapes(self, encoder_width: int) -> Shapes:
        spec, width = self.spec, self.spec.lstm_width
        shapes: Shapes = {"decoder.prediction.embed.weight": (spec.classes, width)}
        for layer in range(spec.lstm_layers):
            for side in ("ih", "hh"):
                shapes[f"decoder.prediction.dec_rnn.lstm.weight_{side}_l{layer}"] = (
                    4 * width,
                    width,
                )
                shapes[f"decoder.prediction.dec_rnn.lstm.bias_{side}_l{layer}"] = (4 * width,)
        shapes |= affine_shapes("joint.enc", spec.joint_width, encoder_width)
        shapes |= affine_shapes("joint.pred", spec.joint_width, width)
        outputs = spec.classes + len(spec.durations)
        return shapes | affine_shapes("joint.out", outputs, spec.joint_width)

    def state_ports(self, hidden: str, cell: str, role_prefix: str = "") -> tuple[Port, Port]:
        """The LSTM's two states, [layers, batch, width], under a layout's names."""
        shape = (self.spec.lstm_layers, "batch", self.spec.lstm_width)
        return (
            Port(hidden, f"{role_prefix}hidden", F32, shape),
            Port(cell, f"{role_prefix}cell", F32, shape),
        )

    def decoder_ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        spec = self.spec
        inputs = (
            Port("encoder_outputs", "frame", F32, ("batch", 1, spec.joint_width)),
            Port("input_ids", "token", I64, ("batch", 1)),
            *self.state_ports("state_h", "state_c"),
        )
        widths = {"token_logits": spec.classes, "duration_logits": len(spec.durations)}
        outputs = (
            *(Port(name, name, F32, ("batch", width)) for name, width in widths.items() if width),
            *self.state_ports("state_h_out", "state_c_out", "next_"),
        )
        return inputs, outputs

    def decoder_network(self) -> DecoderNetwork:
        from asrport.heads.transducer_network import DecoderJoint  # needs torch

        return DecoderJoint(self.spec)

    def open_decoder(
        self,
        graphs: Mapping[str, RunnableGraph],
        clip_frames: int | None = None,
        task: Task | None = None,
    ) -> Decoder:
        return TransducerDecoder(self.spec, graphs, clip_frames)

    def rule(self) -> str:
        spec = self.spec
        if spec.durations:
            step = (
                f"The logits are raw: {spec.classes} for tokens, and {len(spec.durations)} for "
                f"the durations {', '.join(map(str, spec.durations))}. At each step take the best "
                "token and duration. A blank keeps the state and moves on by its duration, at "
                "least one frame. Any other token is emitted, becomes the last token, takes the "
                "new state, and moves on by its duration."
            )
        else:
            step = (
                "The logits are raw. At each step take the best token. A blank keeps the state and "
                "moves on one frame. Any other token is emitted, becomes the last token, takes the "
                "new state, and stays on the frame."
            )
        return (
            f"To decode, start at frame 0 with the blank ({spec.blank_id}) as the last token and "
            f"zero states. {step} Move on after {spec.max_symbols} tokens on one frame."
            + "".join(
                f" After token {n}, which ends an utterance, go back to the blank and zero states."
                for n in spec.ending_ids
            )
        )
