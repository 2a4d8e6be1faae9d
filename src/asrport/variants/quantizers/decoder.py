"""A decoder's matrices in 8 bits, for the integer kernel of the encoder's products.

Nothing is calibrated: each input is rotated, which flattens its spikes, and has its own scale.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from asrport.contract.weights import Tensors
from asrport.variants.formats.format import StoredWeights
from asrport.variants.quantizers.conditioning import hadamard, mixed
from asrport.variants.quantizers.int8 import as_int8

ROTATION_BLOCK = 128


def quantize_decoder(weights: Tensors) -> StoredWeights:
    """The duration rows stay in fp32: they are few, and a flipped duration moves a word."""
    stored = StoredWeights({}, {})
    for name, array in weights.items():
        owner = name.removesuffix(".weight")
        if owner == "decoder.embedding":
            scales = np.abs(array).max(1, keepdims=True).clip(min=1e-20) / 127
            stored.plain[name] = np.rint(array / scales).astype(np.int8)
            stored.plain[f"{owner}.scales"] = scales
        elif array.ndim == 2 and owner != "decoder.durations":
            rotation = hadamard(math.gcd(ROTATION_BLOCK, len(array)))
            weight = as_int8(mixed(rotation, torch.from_numpy(array)))
            stored.encoded[owner] = replace(weight, rotation=rotation.numpy())
        else:
            stored.plain[name] = array
    return stored
