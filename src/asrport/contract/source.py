"""Where a model came from, and what its own code makes of a clip."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from asrport.contract.weights import Array

# How many of a decoder's first steps keep their scores, for the numeric comparison.
SCORED_STEPS = 8
# An attention decoder is stopped at this many more tokens than frames, as in NeMo's configs.
EXTRA_TOKENS = 50
# Two float32 runs of a deep encoder move a score by up to about this much.
TIE_MARGIN = 5e-4


def local_name(path: Path) -> str:
    """A name for a local source, without its path.

    A link keeps its own name, and a snapshot in the Hub's cache takes its repository's.
    """
    path = Path(os.path.normpath(path.absolute()))
    is_snapshot = path.parent.name == "snapshots" and path.parents[1].name.startswith("models--")
    return path.parents[1].name.rpartition("--")[2] if is_snapshot else path.name


@dataclass(frozen=True)
class Provenance:
    """Where a model came from. `repo` is None for a local source, whose path is never recorded.

    `files` gives the SHA256 of each file that was used. `restricted` means private or gated.
    """

    format: str
    name: str
    repo: str | None
    revision: str | None
    files: dict[str, str]
    restricted: bool = False
    license: str | None = None
    languages: tuple[str, ...] = ()
    # The card's license_name and license_link, which say what a licence of `other` is.
    license_terms: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Observation:
    """What the source's own code made of one clip."""

    # [frames, width]: what the encoder's graph should return.
    encoded: Array
    # [steps], blanks included. A margin is the gap between a step's two best scores.
    tokens: Array
    durations: Array
    margins: Array
    # [emissions]: the tokens of the text, and the frame of each.
    emitted: Array
    frames: Array
    # [SCORED_STEPS or fewer, outputs]: the scores of the first steps.
    scores: Array
    # The mean probability of the emitted tokens.
    confidence: float
    text: str

    @property
    def tied(self) -> Array:
        """[steps]: where rounding alone could make another token or duration win."""
        return self.margins < TIE_MARGIN


@dataclass(frozen=True)
class SourceFacts:
    """Settings as the source's own objects hold them, which no set of clips is sure to show."""

    library: str
    sample_rate: int
    blank_id: int
    durations: list[int]
    # None for a head that has no such limit.
    max_symbols: int | None
    # The text of each token alone; empty for a special one.
    spellings: list[str]
    # The prompt for each language's name; empty for a model that takes none.
    languages: dict[str, int] = field(default_factory=dict)
    # An attention decoder's prompts for each language: without punctuation, and with.
    prompts: dict[str, list[list[int]]] = field(default_factory=dict)


class Reference(Protocol):
    """The source's own code, untouched, and built from the source's files alone."""

    def facts(self) -> SourceFacts:
        """The settings that it decodes with."""

    def features(self, samples: Array) -> tuple[Array, int]:
        """[frames, mels], and how many of the frames are valid."""

    def observe(self, features: Array, valid_frames: int, language: str | None) -> Observation:
        """Encodes and decodes what `features` gave. A prompted model is given a language."""
