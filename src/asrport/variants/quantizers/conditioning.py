"""Exact rewrites of a layer's weights that make its products easier to quantize.

A product y = x W + b is unchanged by each of these:

- centring:  (x - m) W + (b + m W), with m the mean of x;
- balancing: (x / s) (s W), with s large for the channels in which x is large;
- rotation:  (x H) (H W), with H orthonormal and symmetric, which spreads spikes over a block.

The first two are folded into whatever makes x, so they cost nothing at run time.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from asrport.contract.weights import Measured
from asrport.variants.formats.format import StoredWeights, WeightFormat
from asrport.variants.quantizers.feedback import DAMPING

ROTATION_BLOCK = 32
# The products without a bias take sinusoids, whose moments do not depend on any speech.
POSITION_DAMPING = 0.03
# The projection, and the tensors whose last axis ends in the channels that it reads. Attention
# averages the values with weights that sum to one, so a shift or scale of theirs passes through.
FED_BY = {
    "ff1.up": "ff1.norm",
    "attention.out": "attention.qkv",
    "attention.qkv": "attention.norm",
    "conv.up": "conv.norm",
    "ff2.up": "ff2.norm",
}
# These follow a SiLU, through which nothing can be folded, and their inputs are spiky.
AFTER_ACTIVATION = ("ff1.down", "conv.down", "ff2.down")


@dataclass
class Site:
    """A projection's weight [K, N] and its input's moments. `variance` stays unrotated."""

    weight: Tensor
    mean: Tensor
    variance: Tensor
    covariance: Tensor | None
    rotation: Tensor | None = None
    damping: float = DAMPING

    def full_covariance(self) -> Tensor:
        """[K, K]. Where it was not measured, the channels are taken as uncorrelated."""
        return self.variance.diag() if self.covariance is None else self.covariance

    def block_energy(self) -> Tensor | None:
        """Second moments within each rotated block, taking the channels as uncorrelated."""
        if (matrix := self.rotation) is None:
            return None
        variance, mean = (v.reshape(-1, 1, len(matrix)) for v in (self.variance, self.mean))
        return (matrix * variance) @ matrix + mean.mT * mean


class LayerWeights:
    """One layer's projections as `sites`, and all its other tensors, by name within the layer."""

    def __init__(self, measured: Measured) -> None:
        self.prefix = f"{measured.part}."
        self.tensors = {
            name.removeprefix(self.prefix): torch.from_numpy(array).clone()
            for name, array in measured.weights.items()
        }
        self.encoded: dict[str, WeightFormat] = {}
        self.sites = {}
        for full_name, moments in measured.moments.items():
            name = full_name.removeprefix(self.prefix)
            self.sites[name] = Site(
                self.tensors[f"{name}.weight"],
                torch.tensor(moments.mean),
                torch.tensor(moments.variance),
                None if moments.covariance is None else torch.from_numpy(moments.covariance),
                damping=DAMPING if f"{name}.bias" in self.tensors else POSITION_DAMPING,
            )

    def centre(self) -> None:
        """Removes the mean from the inputs that have a feeder."""
        for name, feeder in FED_BY.items():
            site = self.sites[name]
            self.tensors[f"{feeder}.bias"][-len(site.mean) :] -= site.mean
            self.tensors[f"{name}.bias"] += site.mean @ site.weight
            site.mean = torch.zeros_like(site.mean)

    def balance(self, strength: float) -> None:
        """Moves `strength` of the differences between channels from the input to the weight."""
        for name, feeder in FED_BY.items():
            site = self.sites[name]
            deviation = _floored(site.variance.sqrt())
            spread = deviation**strength / _floored(site.weight.square().sum(1).sqrt()) ** (
                1 - strength
            )
            spread /= spread.log().mean().exp()
            for kind in ("weight", "bias"):
                self.tensors[f"{feeder}.{kind}"][..., -len(spread) :] /= spread
            site.weight *= spread[:, None]
            site.mean, site.variance = site.mean / spread, site.variance / spread**2
            if site.covariance is not None:
                site.covariance = site.covariance / torch.outer(spread, spread)

    def rotate(self, names: Iterable[str], block: int = ROTATION_BLOCK) -> None:
        """Rotates these products' weights and moments. The graph rotates their inputs to match."""
        for site in (self.sites[name] for name in names):
            site.rotation = matrix = hadamard(math.gcd(block, len(site.weight)))
            site.weight, site.mean = (
                mixed(matrix, site.weight),
                mixed(matrix, site.mean[:, None])[:, 0],
            )
            if site.covariance is not None:
                site.covariance = mixed(matrix, mixed(matrix, site.covariance).T)

    def correct_bias(self, name: str, rounded: Tensor) -> None:
        """Makes up for the mean error of a rounded weight."""
        site = self.sites[name]
        self.tensors[f"{name}.bias"] += site.mean @ (site.weight - rounded)

    def store(self, name: str, encoded: WeightFormat) -> None:
        """Replaces a weight by its encoding."""
        if (rotation := self.sites[name].rotation) is not None:
            encoded = replace(encoded, rotation=rotation.numpy())
        del self.tensors[f"{name}.weight"]
        self.encoded[self.prefix + name] = encoded

    def stored(self) -> StoredWeights:
        """The layer, once each of its products has been stored."""
        plain = {self.prefix + name: t.contiguous().numpy() for name, t in self.tensors.items()}
        return StoredWeights(plain, self.encoded)


def _floored(values: Tensor) -> Tensor:
    """A channel that calibration saw nearly dead may be alive on other speech."""
    return values.clamp(min=0.1 * float(values.mean()) + 1e-12)


def hadamard(size: int) -> Tensor:
    """Symmetric and orthonormal, so it is its own inverse."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)


def mixed(matrix: Tensor, rows: Tensor) -> Tensor:
    """`matrix` [size, size] times each run of that many of `rows`."""
    return (matrix @ rows.reshape(-1, len(matrix), rows.shape[1])).reshape(rows.shape)
