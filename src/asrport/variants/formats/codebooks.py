"""Tables of int8 tuples, which a 16-bit code indexes. scripts/make_codebooks.py trains them.

A code for n weights is n sign bits below the index of n magnitudes, so it costs 16 / n bits a
weight. Choosing among whole tuples beats rounding each weight alone by nearly 2 dB.
"""

from functools import cache
from pathlib import Path

import numpy as np

from asrport.contract.weights import Array

PATH = Path(__file__).with_name("codebooks.npz")
CODE_BITS = 16
# No two weights of this size can saturate the 16-bit sums of x86 without VNNI.
LARGEST = 64
# The standard deviation of the weights for which the tables were trained.
DEVIATION = 16


@cache
def magnitudes(length: int) -> Array:
    """int8 [2 ** (16 - length), length]: the tuples without their signs."""
    with np.load(PATH) as books:
        return np.asarray(books[str(length)])


@cache
def codebook(length: int) -> Array:
    """int8 [2 ** 16, length]: the tuple for each code. Bit i of a code makes weight i negative."""
    negative = np.arange(2**length)[:, None] >> np.arange(length) & 1
    signs = (1 - 2 * negative).astype(np.int8)
    return np.asarray(magnitudes(length)[:, None] * signs).reshape(-1, length)
