"""Where a model came from, and what its own code makes of a clip."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from asrport.contract.weights import Array

# How many of a transducer's first steps keep their scores, for the numeric comparison.
SCORED_STEPS = 8


def local_name(path: Path) -> str:
    """A link keeps its own name, and a snapshot in the Hub's cache takes its repository's."""
    path = Path(os.path.normpath(path.absolute()))
    is_snapshot = path.parent.name == "snapshots" and path.parents[1].name.startswith("models--")
    return path.parents[1].name.rpartition("--")[2] if is_snapshot else path.name


@dataclass(frozen=True)
class Provenance:
    """`repo` is None for a local source, whose path is never recorded. `files` gives SHA256s."""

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
    """One pass of the source. `tokens`, `durations` and `margins` have an entry for each step.

    `encoded` is [frames, width], or the CTC scores. A margin is the gap between a step's two best
    scores. `frames` says where each token of the text was emitted, and `confidence` is the mean
    probability of those tokens.
    """

    encoded: Array
    tokens: Array
    durations: Array
    margins: Array
    frames: Array
    scores: Array
    confidence: float
    text: str


class Reference(Protocol):
    """The source's own code, untouched."""

    def features(self, samples: Array) -> tuple[Array, int]:
        """[frames, mels], and how many of the frames are valid."""

    def observe(self, features: Array, valid_frames: int) -> Observation: ...
