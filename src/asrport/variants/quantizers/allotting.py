"""Shares out a budget of bits where they do the most good.

Rounding part i with a relative squared error e adds harm[i] · e to the error of the encoder's
output, and costs size[i] · bits. For a price p of one bit, each part on its own takes the precision
with the least harm[i] · e + p · size[i] · bits. The lowest price that fits the budget is the best.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asrport.contract.weights import Array, Probe, Sensitivity

# Enough to tell which products are sensitive to rounding at run time.
ARITHMETIC_PROBE = Probe(seconds=20, of_weights=False, gradient_cap=1.5)
# Enough to share out bits among columns. Errors of this size do tip frames, so those count more.
WEIGHT_PROBE = Probe(seconds=160, of_weights=True, gradient_cap=4)


@dataclass(frozen=True)
class Precision:
    """A way to store weights: its size, and the signal-to-noise ratio that it typically gives."""

    bits: float
    snr_db: float


def allot(harms: Array, sizes: Array, choices: Sequence[Precision], mean_bits: float) -> Array:
    """The index of each part's choice. `harms` and `sizes` are [parts]; `choices` rise in size."""
    bits = np.array([choice.bits for choice in choices])
    errors = 10 ** (-np.array([choice.snr_db for choice in choices]) / 10)
    # [parts, steps]: the price below which each step up to the next choice pays.
    worth = (harms / sizes)[:, None] * -np.diff(errors) / np.diff(bits)
    parts, steps = np.unravel_index(np.argsort(-worth, axis=None, kind="stable"), worth.shape)
    spent = np.cumsum(sizes[parts] * np.diff(bits)[steps])
    affordable = spent <= (mean_bits - bits[0]) * sizes.sum() + 0.5
    return np.bincount(parts[affordable], minlength=len(harms))


def most_sensitive(sensitivities: dict[str, Sensitivity], share: float) -> set[str]:
    """The products that do the most harm for their size, up to `share` of all the weights."""
    harms = np.array([found.harms.sum() for found in sensitivities.values()])
    sizes = np.array([found.inputs * len(found.harms) for found in sensitivities.values()])
    chosen = allot(harms, sizes, [Precision(0, 0), Precision(1, np.inf)], share)
    return {name for name, is_chosen in zip(sensitivities, chosen, strict=True) if is_chosen}


def bits_for_the_kept(sensitivities: dict[str, Sensitivity], bits: float) -> float:
    """The mean size of a kept weight, for a budget of `bits` for each weight of the source.

    What dead neurons would have cost goes to the others, so a size means the same for any model.
    """
    kept = sum(found.inputs * len(found.harms) for found in sensitivities.values())
    return bits * (1 + sum(found.dropped for found in sensitivities.values()) / kept)
