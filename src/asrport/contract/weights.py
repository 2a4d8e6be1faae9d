"""Weights and measured activations, handed over one part of the model at a time.

A part is `subsampling`, `layers.N`, `head` or `decoder`; its tensors' names start with it.
"""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Tensors = dict[str, Array]
type Shapes = dict[str, tuple[int, ...]]


def affine_shapes(name: str, *shape: int, bias: bool = True) -> Shapes:
    """The shapes of a torch layer's weight, [outputs, ...], and of its bias."""
    shapes: Shapes = {f"{name}.weight": shape}
    if bias:
        shapes[f"{name}.bias"] = shape[:1]
    return shapes


def part_of(name: str) -> str:
    """The part that a tensor belongs to: `layers.3` for `layers.3.ff1.up.weight`."""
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
    """A part's weights, its moments by projection, and its largest magnitudes by scope.

    `neurons` has, by feed-forward block, the moments of what goes into its activation.
    """

    part: str
    weights: Tensors
    moments: dict[str, Moments] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
    neurons: dict[str, Moments] = field(default_factory=dict)


@dataclass(frozen=True)
class Sensitivity:
    """How much a product's precision matters. It has `inputs` rows and a harm for each column.

    A harm is the squared error at the encoder's output, per unit of the column's relative one.
    """

    harms: Array
    inputs: int
    # How many more weights the product had in the source, in dead neurons.
    dropped: int = 0


@dataclass(frozen=True)
class Probe:
    """How to measure sensitivity: on how much speech, and to which kind of error.

    A rounded weight makes the same error on every frame, so its harm adds up over neighbouring
    frames. Rounded activations and sums make a new error on each.
    """

    seconds: int
    of_weights: bool
    # A frame's gradient is cut to this many times the median. Where the model wavers between two
    # outputs it is huge, but an error can do no more than tip it, and such frames would decide all.
    gradient_cap: float
