"""4-bit weights in blocks.

W ≈ s V, where V holds integers from -8 to 7, and each block of a column has its own scale s. The
scale is searched for, and V is rounded with error feedback (see `feedback`). Weights that already
have few levels, as Bark's do, get the scale that puts those levels on the integers.
"""

import math

import numpy as np
import torch
from torch import Tensor

from asrport.contract.weights import Measured, Tensors
from asrport.variants.formats.blocks import BlockWeight, in_blocks
from asrport.variants.formats.format import StoredWeights
from asrport.variants.quantizers.conditioning import AFTER_ACTIVATION, FED_BY, LayerWeights
from asrport.variants.quantizers.feedback import inverse_factor, round_in_turn
from asrport.variants.quantizers.quantizer import Quantizer

BALANCE = 0.25
MAX_LEVELS = 15


def block_size(width: int) -> int:
    """The block for a model of this width. Larger ones run faster, and cost little accuracy."""
    return max(64, math.gcd(width, 1024) // 4)


def _storable(scales: Tensor) -> Tensor:
    """Scales that fp16 holds exactly, so that q4 and q4f16 share their rounding."""
    return torch.copysign(scales.abs().clamp(2.0**-24, 65504), scales).half().float()


def _by_row(scales: Tensor, rows: int, block: int) -> Tensor:
    return scales.repeat_interleave(block, 0)[:rows]


def _least_error(blocks: Tensor, candidates: Tensor, importance: Tensor | None = None) -> Tensor:
    """Of candidates [count, blocks, N], each block's scale with the least rounding error."""
    errors = []
    for scales in candidates:
        steps = blocks / scales[:, None]
        squared = steps.sub_(steps.round().clamp_(-8, 7)).square_()
        total = squared.sum(1) if importance is None else (importance.mT @ squared)[:, 0]
        errors.append(total * scales**2)
    return candidates.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0]


def has_few_levels(weight: Tensor) -> bool:
    """Whether the columns of [inputs, outputs] were already rounded to a few values each."""
    sample = weight[:, :: max(1, weight.shape[1] // 16)].sort(0).values
    distinct = (sample.diff(dim=0) != 0).sum(0) + 1
    return bool(distinct.max() <= min(MAX_LEVELS, len(weight) // 2))


def fit_grid(weight: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """For few-level weights: one scale per output channel, which puts its levels on integers."""
    peaks = weight.abs().amax(0).clamp(min=1e-20)
    tops = torch.tensor([-8, *range(7, 0, -1), 8])[:, None, None]
    levels = (weight / _least_error(weight[None], peaks / tops)).round().clamp(-8, 7)
    scales = (levels * weight).sum(0) / levels.square().sum(0).clamp(min=1)
    return levels, _storable(scales).expand(-(-len(weight) // block), -1)


def fit_gptq(weight: Tensor, covariance: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """Levels [inputs, outputs] and scales [blocks, outputs]. The busiest inputs go first."""
    order = covariance.diagonal().argsort(descending=True, stable=True)
    (factor,) = inverse_factor(covariance[order][:, order][None])

    blocks = in_blocks(weight, block)
    low, high = blocks.aminmax(dim=1)
    extreme = torch.where(-low > high, low, high)
    candidates = _storable(extreme / -torch.linspace(7, 10.2, 9)[:, None, None])
    importance = in_blocks(factor.diagonal()[order.argsort()][:, None] ** -2, block)
    scales = _least_error(blocks, candidates, importance)

    remaining, steps = weight[order], _by_row(scales, len(weight), block)[order]
    levels = torch.empty_like(remaining)

    def round_span(span: slice) -> None:
        values, sizes, rounded = (tensor[span].numpy() for tensor in (remaining, steps, levels))
        shares = factor[span, span].numpy()
        for row in range(len(values)):
            rounded[row] = np.rint(values[row] / sizes[row]).clip(-8, 7)
            values[row] -= rounded[row] * sizes[row]
            values[row + 1 :] -= shares[row, row + 1 :, None] * values[row]

    round_in_turn(remaining[None], factor[None], round_span, 8)
    return levels[order.argsort()], scales


class BlockQuantizer(Quantizer):
    """The quantizer of q4 and q4f16."""

    label = "4 bits"

    def needs_covariance(self, layer: Tensors) -> bool:
        """Few-level weights are not rounded by GPTQ, so their inputs' means are enough."""
        return not any(has_few_levels(torch.from_numpy(w)) for w in layer.values() if w.ndim == 2)

    def quantize_layer(self, measured: Measured) -> StoredWeights:
        layer = LayerWeights(measured)
        gridded = {name for name, site in layer.sites.items() if has_few_levels(site.weight)}
        block = block_size(len(layer.tensors["norm.weight"]))
        layer.centre()
        if not gridded:
            layer.balance(BALANCE)
            layer.rotate(AFTER_ACTIVATION + tuple(FED_BY))
        for name, site in layer.sites.items():
            if name in gridded:
                levels, scales = fit_grid(site.weight, block)
            else:
                covariance = site.variance.diag() if site.covariance is None else site.covariance
                levels, scales = fit_gptq(site.weight, covariance, block)
            if f"{name}.bias" in layer.tensors:
                layer.correct_bias(name, levels * _by_row(scales, len(levels), block))
            layer.store(name, BlockWeight.pack(levels, scales, 4, block))
        return layer.stored()
