"""8-bit weights for integer products with 8-bit activations."""

import torch
from torch import Tensor

from asrport.contract.weights import Measured, Tensors
from asrport.variants.conditioning import AFTER_ACTIVATION, LayerWeights
from asrport.variants.feedback import inverse_factor, round_in_turn

BITS = 8
BALANCE = 0.25
# A LayerNorm fixes each frame's norm and the rotation spreads it, so one scale serves all frames.
AFTER_NORM = ("ff1.up", "attention.qkv", "conv.up", "ff2.up")
# That scale's range, in standard deviations of the busiest rotated block.
RANGE_DEVIATIONS = 5.25
# Audio unlike the calibration's moves the mean too, so this share of its energy widens the range.
MEAN_SHARE = 0.04


def needs_covariance(layer: Tensors) -> bool:
    return False


def quantize_columns(weight: Tensor, energy: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """[K, N] to int8 values and a scale for each column.

    x86 without VNNI adds the products of rows 2i and 2i+1 in 16 bits, which holds 255 * 128. So
    each such pair is scaled to a sum of at most 127, and rounding can add at most 1.
    `energy` [blocks, size, size] holds the input's second moments, for rounding with feedback.
    """
    pairs = weight[0 : len(weight) - 1 : 2] + weight[1::2]
    scales = torch.maximum(weight.abs().amax(0), pairs.abs().amax(0)).clamp(min=1e-20) / 127
    if energy is None:
        return (weight / scales).round_(), scales
    rows = (weight / scales).reshape(*energy.shape[:2], -1)
    levels = torch.empty_like(rows)

    def round_row(span: slice) -> None:
        level = torch.round(rows[:, span], out=levels[:, span]).clamp_(-127, 127)
        if span.start % 2:
            partner = levels[:, span.start - 1 : span.start]
            level.add_(partner).clamp_(-128, 128).sub_(partner)
        rows[:, span] -= level

    round_in_turn(rows, inverse_factor(energy), round_row, 1)
    return levels.reshape(weight.shape), scales


def quantize_layer(measured: Measured) -> Tensors:
    layer = LayerWeights(measured)
    widening = {
        name: 1 + MEAN_SHARE * site.mean.square().sum() / site.variance.sum().clamp(min=1e-12)
        for name, site in layer.sites.items()
    }
    layer.centre()
    layer.balance(BALANCE)
    layer.rotate(AFTER_ACTIVATION + AFTER_NORM)
    for name, site in layer.sites.items():
        energy = site.block_energy()
        values, scales = quantize_columns(site.weight, energy)
        # At 8 bits the correction is not worth an addition that the model does not have anyway.
        if name in AFTER_ACTIVATION and layer.tensors[f"{name}.bias"].any():
            layer.correct_bias(name, values * scales)
        encoded = {"int8": values.to(torch.int8), "scales": scales}
        if energy is not None and name in AFTER_NORM:
            deviation = (widening[name] * energy.amax().clamp(min=1e-12)).sqrt()
            encoded["step"] = RANGE_DEVIATIONS / 127 * deviation
        layer.store(name, encoded)
    return layer.arrays()
