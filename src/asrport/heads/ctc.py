"""CTC: the encoder scores every token at every frame, and there is no decoder graph."""

from collections.abc import Mapping
from dataclasses import replace

from asrport.contract.model import Task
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
        super().__init__(blank_id)
        self.previous = blank_id

    def look(self) -> Array:
        self.logits = self.present_frame
        return self.logits

    def emits(self, token: int) -> bool:
        return token not in (self.blank_id, self.previous)

    def take(self, token: int) -> None:
        emissions = self.decoded.emissions
        if self.emits(token):
            emissions.append(Emission(token, self.frame, 1, token_probability(self.logits, token)))
        elif token != self.blank_id and emissions:
            emissions[-1] = replace(emissions[-1], frames=emissions[-1].frames + 1)
        self.decoded.tokens.append(token)
        self.decoded.durations.append(1)
        self.previous, self.frame = token, self.frame + 1


class Ctc(Head):
    """A linear layer from encoder frames to token scores."""

    option = "ctc"
    scores_frames = True

    def projection(self) -> list[list[str]]:
        return [["ctc"]]

    def tensor_shapes(self, encoder_width: int) -> Shapes:
        return affine_shapes("ctc", self.spec.classes, encoder_width, 1)

    def open_decoder(
        self,
        graphs: Mapping[str, RunnableGraph],
        clip_frames: int | None = None,
        task: Task | None = None,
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
