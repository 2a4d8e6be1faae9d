"""A decoder's matrices in 8 bits, for the integer kernel of the encoder's products.

x W = (x - m) (W - c) + (x - m) c + m W, with m the mean input and c the mean of W's columns. Only
the first term is in integers: it is much the smallest, and so is its rounding error.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from asrport.contract.weights import Array, Measured
from asrport.variants.formats.format import StoredWeights
from asrport.variants.formats.int8 import Int8Weight
from asrport.variants.quantizers.conditioning import hadamard, mixed
from asrport.variants.quantizers.int8 import as_int8

ROTATION_BLOCK = 128
# The mean column gets a product of its own if it has this share of the weight's energy.
COMMON_SHARE = 0.05


def _centred(array: Array, mean: Array) -> Int8Weight:
    weight, rotation = torch.from_numpy(array), hadamard(math.gcd(ROTATION_BLOCK, len(array)))
    weight = mixed(rotation, weight)
    common = weight.mean(1, keepdim=True)
    matters = bool(common.square().mean() > COMMON_SHARE * weight.square().mean())
    return replace(
        as_int8(weight - common * matters),
        centre=mean,
        rotation=rotation.numpy(),
        common=common.numpy() if matters else None,
    )


def quantize_decoder(measured: Measured) -> StoredWeights:
    """The duration rows stay in fp32: they are few, and a flipped duration moves a word."""
    stored = StoredWeights(dict(measured.weights), {})
    for name, array in measured.weights.items():
        owner = name.removesuffix(".weight")
        if owner == "decoder.embedding":
            scales = np.abs(array).max(1, keepdims=True).clip(min=1e-20) / 127
            stored.plain[name] = np.rint(array / scales).astype(np.int8)
            stored.plain[f"{owner}.scales"] = scales
        elif array.ndim == 2 and owner in measured.moments and owner != "decoder.durations":
            mean = measured.moments[owner].mean
            stored.encoded[owner] = _centred(stored.plain.pop(name), mean)
            # In torch: NumPy's own threads would go on spinning afterwards.
            shift = torch.from_numpy(mean) @ torch.from_numpy(array)
            stored.plain[f"{owner}.bias"] = stored.plain[f"{owner}.bias"] + shift.numpy()
    return stored
