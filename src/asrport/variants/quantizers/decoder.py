"""A decoder's matrices in 8 bits, rounded: w ≈ round(w / s) · s, with s = max |w| / 127."""

import numpy as np
import torch

from asrport.contract.weights import Tensors
from asrport.variants.formats.blocks import BlockWeight, in_blocks
from asrport.variants.formats.format import StoredWeights

BLOCK = 64


def quantize_decoder(weights: Tensors) -> StoredWeights:
    """The duration rows stay in fp32: they are few, and a flipped duration moves a word."""
    stored = StoredWeights({}, {})
    for name, array in weights.items():
        if name == "decoder.embedding.weight":
            stored.plain[name] = array.astype(np.float16)
        elif array.ndim == 2 and not name.startswith("decoder.durations"):
            weight = torch.from_numpy(array)
            scales = in_blocks(weight, BLOCK).abs().amax(1).clamp(min=1e-20) / 127
            levels = (weight / scales.repeat_interleave(BLOCK, 0)[: len(weight)]).round()
            stored.encoded[name.removesuffix(".weight")] = BlockWeight.pack(
                levels, scales, 8, BLOCK
            )
        else:
            stored.plain[name] = array
    return stored
