"""8-bit weights for integer products with 8-bit activations.

x W ≈ t (X V) s, where X = round(x / t) and V = round(W / s) are integers, s has a scale for each
column, and t one for each frame or for all. The rounding of x does most of the harm, since a few
channels are far larger than the rest, so x is first centred, balanced and rotated.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from asrport.contract.weights import Array, Measured, Sensitivity
from asrport.variants.formats.format import StoredWeights
from asrport.variants.formats.int8 import Int8Weight
from asrport.variants.quantizers.allotting import ARITHMETIC_PROBE, most_sensitive
from asrport.variants.quantizers.conditioning import AFTER_ACTIVATION, FED_BY, LayerWeights
from asrport.variants.quantizers.feedback import Feedback
from asrport.variants.quantizers.quantizer import Quantizer

BALANCE = 0.25
# A LayerNorm fixes each frame's norm and the rotation spreads it, so one scale serves all frames.
AFTER_NORM = ("ff1.up", "attention.qkv", "conv.up", "ff2.up")
# That scale's range, in standard deviations of the busiest rotated block.
RANGE_DEVIATIONS = 5.25
# Audio unlike the calibration's moves the mean too, so this share of its energy widens the range.
MEAN_SHARE = 0.04
# The most sensitive products, up to this share of the weights, get a scale for each frame and a
# wider rotation. Both cost time.
CAREFUL_SHARE, CAREFUL_ROTATION_BLOCK = 0.15, 128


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
    rows = (weight / scales).unflatten(0, energy.shape[:2])
    previous = np.zeros(0)

    def round_row(index: int, values: Array) -> Array:
        nonlocal previous
        level = np.rint(values).clip(-127, 127)
        previous = (level + previous).clip(-128, 128) - previous if index % 2 else level
        return previous

    return Feedback(energy).round_rows(rows, round_row).reshape(weight.shape), scales


def as_int8(weight: Tensor, energy: Tensor | None = None) -> Int8Weight:
    """`quantize_columns` in its format."""
    levels, scales = quantize_columns(weight, energy)
    return Int8Weight(values=levels.to(torch.int8).numpy(), scales=scales.numpy())


class Int8Quantizer(Quantizer):
    """The quantizer of q8."""

    label = "8 bits"
    probe = ARITHMETIC_PROBE

    def plan(self, sensitivities: dict[str, Sensitivity]) -> None:
        self.sensitive = most_sensitive(sensitivities, CAREFUL_SHARE)

    def condition(self, layer: LayerWeights) -> dict[str, float]:
        """Prepares a layer for integer products. Returns the activation scales that are fixed."""
        widening = {
            name: 1 + MEAN_SHARE * site.mean.square().sum() / site.variance.sum().clamp(min=1e-12)
            for name, site in layer.sites.items()
        }
        careful = {n for n in (*FED_BY, *AFTER_ACTIVATION) if layer.prefix + n in self.sensitive}
        layer.centre()
        layer.balance(BALANCE)
        layer.rotate(careful, CAREFUL_ROTATION_BLOCK)
        layer.rotate({*AFTER_ACTIVATION, *AFTER_NORM} - careful)
        steps = {}
        for name in set(AFTER_NORM) - careful:
            energy = layer.sites[name].block_energy()
            assert energy is not None
            deviation = (widening[name] * energy.amax().clamp(min=1e-12)).sqrt()
            steps[name] = float(RANGE_DEVIATIONS / 127 * deviation)
        return steps

    def quantize_layer(self, measured: Measured) -> StoredWeights:
        layer = LayerWeights(measured)
        steps = self.condition(layer)
        for name, site in layer.sites.items():
            weight = as_int8(site.weight, site.block_energy())
            # At 8 bits the correction is not worth an addition that the model does not have anyway.
            if name in AFTER_ACTIVATION and layer.tensors[f"{name}.bias"].any():
                layer.correct_bias(name, torch.from_numpy(weight.values * weight.scales))
            layer.store(name, replace(weight, step=steps.get(name)))
        return layer.stored()

    def quantize_other(self, measured: Measured) -> StoredWeights:
        """The subsampling's product is in integers too. The head's result needs more precision."""
        if measured.part != "subsampling":
            return super().quantize_other(measured)
        part = LayerWeights(measured)
        part.rotate(part.sites)
        for name, site in part.sites.items():
            part.store(name, as_int8(site.weight, site.block_energy()))
        return part.stored()
