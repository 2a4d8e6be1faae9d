"""4-bit weights in blocks.

W ≈ s V, where V holds integers from -8 to 7, and each block of a column has its own scale s. The
scale is searched for, and V is rounded with error feedback (see `feedback`). The most sensitive
products get 8 bits instead. Weights that already have few levels, as Bark's do, get the scale that
puts those levels on the integers.
"""

import math

import numpy as np
import torch
from torch import Tensor

from asrport.contract.weights import Array, Measured, Sensitivity
from asrport.variants.formats.blocks import BlockWeight, in_blocks
from asrport.variants.formats.format import StoredWeights
from asrport.variants.quantizers.allotting import WEIGHT_PROBE, bits_for_the_kept, most_sensitive
from asrport.variants.quantizers.conditioning import AFTER_ACTIVATION, FED_BY, LayerWeights
from asrport.variants.quantizers.feedback import BusiestFirst
from asrport.variants.quantizers.levels import fitted_scales, has_few_levels
from asrport.variants.quantizers.quantizer import Quantizer

BALANCE = 0.25
# For each weight of the source. What is over 4 gives the most sensitive products 8 bits.
MEAN_BITS = 4.88


def block_size(width: int) -> int:
    """The block for a model of this width. Larger ones run faster, but CUDA stops at 128."""
    return max(64, math.gcd(width, 512) // 4)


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


def fit_grid(weight: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """For few-level weights: one scale per output channel, which puts its levels on integers."""
    peaks = weight.abs().amax(0).clamp(min=1e-20)
    tops = torch.tensor([-8, *range(7, 0, -1), 8])[:, None, None]
    levels = (weight / _least_error(weight[None], peaks / tops)).round().clamp(-8, 7)
    return levels, _storable(fitted_scales(weight, levels)).expand(-(-len(weight) // block), -1)


def fit_gptq(weight: Tensor, feedback: BusiestFirst, block: int) -> tuple[Tensor, Tensor]:
    """4-bit levels [inputs, outputs] and scales [blocks, outputs]."""
    blocks = in_blocks(weight, block)
    low, high = blocks.aminmax(dim=1)
    extreme = torch.where(-low > high, low, high)
    candidates = _storable(extreme / -torch.linspace(7, 10.2, 9)[:, None, None])
    scales = _least_error(blocks, candidates, in_blocks(feedback.importance[:, None], block))
    steps = scales.numpy()

    def round_row(index: int, values: Array) -> Array:
        step = steps[index // block]
        return np.asarray(np.rint(values / step).clip(-8, 7) * step)

    rounded = feedback.round_rows(weight, round_row)
    return (rounded / _by_row(scales, len(weight), block)).round(), scales


def fit_8_bits(weight: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """8-bit levels [inputs, outputs] and scales [blocks, outputs], by plain rounding."""
    scales = _storable(in_blocks(weight, block).abs().amax(1) / 127)
    return (weight / _by_row(scales, len(weight), block)).round().clamp(-127, 127), scales


class BlockQuantizer(Quantizer):
    """The quantizer of q4 and q4f16."""

    label = "4 bits"
    probe = WEIGHT_PROBE
    needs_covariance = True

    def plan(self, sensitivities: dict[str, Sensitivity]) -> None:
        eight_bit_share = (bits_for_the_kept(sensitivities, MEAN_BITS) - 4) / (8 - 4)
        self.sensitive = most_sensitive(sensitivities, eight_bit_share)

    def quantize_layer(self, measured: Measured) -> StoredWeights:
        layer = LayerWeights(measured)
        gridded = {name for name, site in layer.sites.items() if has_few_levels(site.weight)}
        block = block_size(len(layer.tensors["norm.weight"]))
        layer.centre()
        if not gridded:
            layer.balance(BALANCE)
            layer.rotate(AFTER_ACTIVATION + tuple(FED_BY))
        for name, site in layer.sites.items():
            bits = 4
            if name in gridded:
                levels, scales = fit_grid(site.weight, block)
            elif layer.prefix + name in self.sensitive:
                (levels, scales), bits = fit_8_bits(site.weight, block), 8
            else:
                feedback = BusiestFirst(site.full_covariance(), site.damping)
                levels, scales = fit_gptq(site.weight, feedback, block)
            if f"{name}.bias" in layer.tensors:
                layer.correct_bias(name, levels * _by_row(scales, len(levels), block))
            layer.store(name, BlockWeight.pack(levels, scales, bits, block))
        return layer.stored()
