"""Weights that were trained with a few levels in each column, as Bark's were.

Rounding them afresh would add an error that they need not have, so their levels are put on
integers: w = s · v, with v one of 0, ±small and ±large, and s fitted by least squares.
"""

import torch
from torch import Tensor
from torch.nn import functional

from asrport.variants.formats.codebooks import LARGEST
from asrport.variants.formats.coded import LEVELS, LEVELS_PER_CODE, FiveLevelWeight

MAX_LEVELS = 15
# With a smaller integer for the small level, the large one would be off by more than 8 bits' error.
MIN_SMALL = 6


def has_few_levels(weight: Tensor) -> bool:
    """Whether the columns of [inputs, outputs] were already rounded to a few values each."""
    sample = weight[:, :: max(1, weight.shape[1] // 16)].sort(0).values
    distinct = (sample.diff(dim=0) != 0).sum(0) + 1
    return bool(distinct.max() <= min(MAX_LEVELS, len(weight) // 2))


def fitted_scales(weight: Tensor, levels: Tensor) -> Tensor:
    """[outputs]: the scale of each column's integers that comes nearest to the weights."""
    return (levels * weight).sum(0) / levels.square().sum(0).clamp(min=1)


def as_five_levels(weight: Tensor) -> FiveLevelWeight | None:
    """The coded form of [inputs, outputs], if no column has more than two magnitudes beside 0."""
    sizes = weight.abs()
    large = sizes.amax(0).clamp(min=1e-20)
    small = torch.where(sizes > 0, sizes, large).amin(0)
    unit = int(LARGEST / (large / small).max())
    if unit < MIN_SMALL or ((sizes > small) & (sizes < large)).any():
        return None
    top, is_large = (unit * large / small).round(), sizes > small
    digits = weight.sign() * (1 + is_large) + LEVELS // 2
    digits = functional.pad(digits, (0, -weight.shape[1] % LEVELS_PER_CODE))
    places = float(LEVELS) ** torch.arange(LEVELS_PER_CODE)
    codes = digits.unflatten(1, (-1, LEVELS_PER_CODE)) @ places
    return FiveLevelWeight(
        codes=codes.to(torch.uint16).numpy(),
        small=unit,
        large=top.to(torch.int8).numpy(),
        scales=fitted_scales(weight, weight.sign() * torch.where(is_large, top, unit)).numpy(),
    )
