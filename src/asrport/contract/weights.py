"""Weights and measured activations, handed over one part of the model at a time.

A part is `subsampling`, `layers.N`, `head` or `decoder`; its tensors' names start with it.
"""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]


def part_of(name: str) -> str:
    words = name.split(".")
    return ".".join(words[: 2 if words[0] == "layers" else 1])


def scope_of(name: str) -> str:
    """The unit that is fp16 or fp32 as a whole: a layer's sub-block, or any other part."""
    words = name.split(".")
    return ".".join(words[: 3 if words[0] == "layers" else 1])


@dataclass
class Moments:
    """Of the rows that enter a projection: each is [K], and the covariance [K, K]."""

    mean: Array
    variance: Array
    covariance: Array | None = None


@dataclass
class Measured:
    """A part's weights, its moments by projection, and its largest magnitudes by scope."""

    part: str
    weights: Tensors
    moments: dict[str, Moments] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
