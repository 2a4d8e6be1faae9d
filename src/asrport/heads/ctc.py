"""CTC: the encoder scores every token at every frame, and there is no decoder graph."""

from collections.abc import Mapping

from asrport.contract.source import Observation
from asrport.contract.weights import Array, Shapes, affine_shapes
from asrport.heads.head import (
    Agreement,
    Decoded,
    Decoder,
    Emission,
    Head,
    RunnableGraph,
    token_probability,
)


class CtcDecoder(Decoder):
    """Takes each frame's best token, merges repeats and drops blanks."""

    def __init__(self, blank_id: int) -> None:
        self.blank_id = self.previous = blank_id
        self.decoded, self.frame = Decoded(), 0

    def feed(self, encoded: Array) -> None:
        decoded = self.decoded
        for logits, token in zip(encoded, encoded.argmax(1).tolist(), strict=True):
            if token not in (self.blank_id, self.previous):
                probability = token_probability(logits, token)
                decoded.emissions.append(Emission(token, self.frame, 1, probability))
            elif token != self.blank_id:
                decoded.emissions[-1].frames += 1
            decoded.tokens.append(token)
            decoded.durations.append(1)
            self.previous, self.frame = token, self.frame + 1


class Ctc(Head):
    """A linear layer from encoder frames to token scores."""

    option = "ctc"
    projection = "ctc"
    scores_frames = True

    def tensor_shapes(self, encoder_width: int) -> Shapes:
        return affine_shapes(self.projection, self.spec.classes, encoder_width, 1)

    def open_decoder(
        self, graphs: Mapping[str, RunnableGraph], clip_frames: int | None = None
    ) -> Decoder:
        return CtcDecoder(self.spec.blank_id)

    def agreement(self, source: Observation, found: Decoded) -> Agreement:
        if len(source.tokens) != len(found.tokens):
            return Agreement(exact=False, equal_steps=0)
        equal = source.tokens == found.tokens
        if equal.all():
            return Agreement(
                source.frames.tolist() == [e.frame for e in found.emissions], len(equal)
            )
        # Frames are independent, so a tie affects its own frame alone.
        agreeing = equal | source.tied
        return Agreement(bool(agreeing.all()), int(agreeing.sum()))

    def rule(self) -> str:
        return (
            "To decode, take each frame's best token, merge repeats, and drop the blank "
            f"({self.spec.blank_id})."
        )
