"""What every head provides: its tensors, its graph's ports, its network and its decoding loop."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

import numpy as np

from asrport.contract.graph import Port
from asrport.contract.model import HeadSpec, Task
from asrport.contract.source import Observation
from asrport.contract.weights import Array, Shapes, Tensors

if TYPE_CHECKING:
    from asrport.network.decoder import DecoderNetwork


class RunnableGraph(Protocol):
    """A loaded graph, whose tensors go by their roles."""

    def __call__(self, feed: Tensors) -> Tensors:
        """Runs it once."""


@dataclass(frozen=True)
class Emission:
    """A token of the text, which starts at encoder frame `frame` and lasts `frames`.

    `spelling` takes the place of the token's own, to give a phrase its capitals.
    """

    token: int
    frame: int
    frames: int
    probability: float
    spelling: bytes | None = None


@dataclass
class Decoded:
    """What a decoder has done so far. `tokens` and `durations` list every step, blanks included.

    `first_scores` has a decoder graph's outputs for the first steps, to compare with the source's.
    """

    tokens: list[int] = field(default_factory=list)
    durations: list[int] = field(default_factory=list)
    emissions: list[Emission] = field(default_factory=list)
    first_scores: list[Array] = field(default_factory=list)


@dataclass(frozen=True)
class Agreement:
    """How a decoding compares with the source's. `exact` allows for steps at which scores tie."""

    exact: bool
    equal_steps: int


class Decoder(ABC):
    """A decoding in progress. It has got as far as `frame`, and each step takes one token."""

    # Otherwise a blank only moves on, and more text can follow.
    blank_ends_text: ClassVar[bool] = False

    def __init__(self, blank_id: int) -> None:
        self.blank_id, self.decoded = blank_id, Decoded()
        # The latest encoder frames, [frames, width], and the number of the first of them.
        self.encoded: Array = np.zeros((0, 0), np.float32)
        self.frame = self.first_frame = 0
        self.has_stopped = False

    def receive(self, encoded: Array) -> None:
        """Takes the next encoder frames, [frames, width], once it cannot step any further."""
        self.first_frame, self.encoded = self.first_frame + len(self.encoded), encoded

    @property
    def can_step(self) -> bool:
        """Whether it has frames left to decode."""
        return self.frame < self.first_frame + len(self.encoded) and not self.has_stopped

    @property
    def present_frame(self) -> Array:
        """The encoder frame [width] that it has got to."""
        frame: Array = self.encoded[self.frame - self.first_frame]
        return frame

    @abstractmethod
    def look(self) -> Array:
        """The scores [classes] of the next step's tokens."""

    @abstractmethod
    def take(self, token: int) -> None:
        """Ends the step that was looked at with this token, and moves on as the head does."""

    def emits(self, token: int) -> bool:
        """Whether taking this token would add it to the text."""
        return token != self.blank_id

    def step(self) -> None:
        """Takes the best token."""
        self.take(int(self.look().argmax()))

    def feed(self, encoded: Array) -> None:
        """Decodes the next encoder frames, [frames, width], greedily into `decoded`."""
        self.receive(encoded)
        while self.can_step:
            self.step()

    def fork(self) -> Self:
        """A copy that can take other tokens. Of `decoded`, it has only the emissions."""
        forked = copy.copy(self)
        forked.decoded = Decoded(emissions=list(self.pending))
        return forked

    @property
    def pending(self) -> list[Emission]:
        """The emissions that have not been forgotten."""
        return self.decoded.emissions

    @property
    def settled(self) -> int:
        """How many of them can no longer change."""
        return len(self.pending)

    def forget(self, count: int) -> None:
        """Drops the first emissions and the record of steps, so that a stream does not grow."""
        self.decoded = Decoded(emissions=self.pending[count:])

    def finish(self) -> list[Emission]:
        """`pending`, once the audio has ended."""
        return self.pending


class Head(ABC):
    """One kind of head, for one model's `spec`."""

    # What `--head` calls it.
    option: ClassVar[str]
    # Whether the encoder's graph gives token scores, so that there is no decoder graph.
    scores_frames: ClassVar[bool]
    # Whether each token belongs to a frame. If not, decoding needs a whole piece of audio.
    has_times: ClassVar[bool] = True
    # The most audio that it can decode at once, if there is a limit.
    longest_seconds: ClassVar[int | None] = None
    # Whether it is told what to do: which language to write, and whether to punctuate.
    takes_task: ClassVar[bool] = False
    # What its `blank_id` is called for the user.
    blank_name: ClassVar[str] = "blank"
    # The role of its decoder graph in the native layout.
    decoder_role: ClassVar[str] = "decoder"

    def __init__(self, spec: HeadSpec) -> None:
        self.spec = spec

    @property
    def description(self) -> str:
        """What the model card calls it."""
        return f"a {self.spec.kind.upper()} head"

    @abstractmethod
    def projection(self) -> list[list[str]]:
        """The checkpoint's linear layers with which the encoder's graph ends.

        The lists follow one another. The layers of one list stand side by side.
        """

    @abstractmethod
    def tensor_shapes(self, encoder_width: int) -> Shapes:
        """The checkpoint's tensors that belong to this head."""

    def decoder_ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]] | None:
        """The inputs and outputs of its decoder graph in the native layout, if it has one."""
        return None

    def decoder_network(self) -> DecoderNetwork | None:
        """The torch module that is traced for that graph."""
        return None

    @abstractmethod
    def open_decoder(
        self,
        graphs: Mapping[str, RunnableGraph],
        clip_frames: int | None = None,
        task: Task | None = None,
    ) -> Decoder:
        """Starts decoding with a variant's graphs, by role.

        Given the clip's length in encoder frames, it stops early wherever the source's own loop
        would, as validation needs. Otherwise it hears every frame. Only a head that
        `takes_task` reads `task`.
        """

    def prompts(self) -> dict[str, list[list[int]]]:
        """If it takes a task, each language's prompts: without punctuation, and with."""
        return {}

    def agreement(self, source: Observation, found: Decoded) -> Agreement:
        """Compares a decoding with the source's, step by step."""
        shared = min(len(source.tokens), len(found.tokens))
        equal = source.tokens[:shared] == found.tokens[:shared]
        if self.spec.durations:
            equal &= source.durations[:shared] == found.durations[:shared]
        if equal.all():
            same_times = source.frames.tolist() == [e.frame for e in found.emissions]
            return Agreement(same_times and len(source.tokens) == len(found.tokens), shared)
        # After a tie the decoder is on another path, and nothing later can be compared.
        first = int(equal.argmin())
        if source.tied[first]:
            return Agreement(exact=True, equal_steps=len(source.tokens))
        return Agreement(exact=False, equal_steps=first)

    @abstractmethod
    def rule(self) -> str:
        """The decoding rule in words, for the model card."""


def token_probability(logits: Array, token: int) -> float:
    """The softmax of `logits` [classes] at one token."""
    shifted = np.exp(logits - logits.max())
    return float(shifted[token] / shifted.sum())
