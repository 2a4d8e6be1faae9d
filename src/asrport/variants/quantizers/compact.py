"""Weights as codes of about 4 bits, for the same integer products as q8's.

W ≈ V s, where s has a scale for each column and each few neighbours in a row of V are an entry of
a codebook. Rows are coded one after another, each making up for the errors before it (see
`feedback`). Longer tuples mean fewer bits: each group of columns gets the length that its
sensitivity earns (see `allotting`), and the most sensitive stay plain int8.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import groupby

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from asrport.contract.weights import Array, Measured, Sensitivity
from asrport.variants.formats.codebooks import CODE_BITS, DEVIATION, LARGEST, codebook, magnitudes
from asrport.variants.formats.coded import PLAIN, CodedWeight
from asrport.variants.formats.format import StoredWeights
from asrport.variants.formats.int8 import IntegerWeight
from asrport.variants.quantizers.allotting import WEIGHT_PROBE, Precision, allot, bits_for_the_kept
from asrport.variants.quantizers.conditioning import LayerWeights, Site
from asrport.variants.quantizers.feedback import BusiestFirst
from asrport.variants.quantizers.int8 import Int8Quantizer, as_int8, quantize_columns
from asrport.variants.quantizers.levels import as_five_levels, has_few_levels

DEFAULT_BITS = 4.34
# By the weights to a code, from the smallest to the most exact.
PRECISIONS = {
    6: Precision(CODE_BITS / 6, 14.0),
    5: Precision(CODE_BITS / 5, 17.1),
    4: Precision(CODE_BITS / 4, 21.6),
    3: Precision(CODE_BITS / 3, 29.0),
    PLAIN: Precision(8, 39.0),
}
# A multiple of every tuple length.
GROUP_COLUMNS = 120
_MAX_SIDE_BY_SIDE = 4


@cache
def _search_tree(length: int) -> KDTree:
    return KDTree(magnitudes(length), leafsize=24)


def nearest_codes(tuples: Array) -> Array:
    """The code of the nearest entry to each of `tuples`, [count, length]."""
    length = tuples.shape[1]
    index = _search_tree(length).query(np.abs(tuples))[1]
    return np.asarray(index << length | (tuples < 0) @ (1 << np.arange(length)))


def _column_scales(weight: Tensor, lengths: Array) -> Tensor:
    """The scales that fit the codebooks' spread, widened where clipping would cost more."""
    snr_db = torch.tensor([PRECISIONS[length].snr_db for length in lengths.tolist()])
    fitting = weight.square().mean(0).sqrt().clamp(min=1e-20) / DEVIATION
    candidates = fitting * 1.1 ** torch.arange(12)[:, None]
    peaks = weight.abs().topk(min(16, len(weight)), dim=0).values
    clipping = (peaks - LARGEST * candidates[:, None]).relu().square().sum(1) / len(weight)
    rounding = (DEVIATION * candidates) ** 2 * 10 ** (-snr_db / 10)
    return candidates.gather(0, (clipping + rounding).argmin(0, keepdim=True))[0]


def _coded_rows(rows: Tensor, lengths: Array, feedback: BusiestFirst) -> Array:
    """Codes [inputs, tuples] for scaled weights [inputs, columns], with each column's length."""
    columns = {n: np.flatnonzero(lengths == n) for n in np.unique(lengths).tolist()}
    first_columns = np.sort(np.concatenate([found[::n] for n, found in columns.items()]))
    tuples = {n: np.flatnonzero(lengths[first_columns] == n) for n in columns}
    codes = np.empty((len(rows), len(first_columns)), np.uint16)

    def round_row(index: int, values: Array) -> Array:
        for length, own in columns.items():
            codes[index, tuples[length]] = found = nearest_codes(values[own].reshape(-1, length))
            values[own] = codebook(length)[found].ravel()
        return values

    feedback.round_rows(rows, round_row)
    return codes


def as_codes(site: Site, lengths: Array) -> CodedWeight:
    """A product's weight, given the length of the tuple that each column belongs to."""
    is_plain, scales = torch.from_numpy(lengths == PLAIN), torch.empty(len(lengths))
    values, scales[is_plain] = quantize_columns(site.weight[:, is_plain], site.block_energy())
    codes = np.empty((len(site.weight), 0), np.uint16)
    if not is_plain.all():
        weight, coded_lengths = site.weight[:, ~is_plain], lengths[lengths != PLAIN]
        scales[~is_plain] = _column_scales(weight, coded_lengths)
        # With the mean among the moments, feedback cancels its error, and no bias is needed.
        feedback = BusiestFirst(site.full_covariance().addr(site.mean, site.mean), site.damping)
        codes = _coded_rows(weight / scales[~is_plain], coded_lengths, feedback)
    return CodedWeight(
        codes=codes,
        values=values.to(torch.int8).numpy(),
        runs=[(length, len(list(run))) for length, run in groupby(lengths.tolist())],
        scales=scales.numpy(),
    )


def tuple_lengths(sensitivities: dict[str, Sensitivity], mean_bits: float) -> dict[str, Array]:
    """For each product, the length of the tuple that each of its columns belongs to."""
    groups = [
        (name, found.inputs, found.harms[start : start + GROUP_COLUMNS])
        for name, found in sensitivities.items()
        for start in range(0, len(found.harms), GROUP_COLUMNS)
    ]
    harms = np.array([columns.sum() for _, _, columns in groups])
    sizes = np.array([inputs * len(columns) for _, inputs, columns in groups])
    choices = allot(harms, sizes, list(PRECISIONS.values()), mean_bits)
    lengths: dict[str, list[int]] = {name: [] for name in sensitivities}
    for (name, _, columns), length in zip(groups, np.array(list(PRECISIONS))[choices], strict=True):
        spare = len(columns) % length
        lengths[name] += [length] * (len(columns) - spare) + [PLAIN] * spare
    return {name: np.array(columns) for name, columns in lengths.items()}


class CompactQuantizer(Int8Quantizer):
    """The quantizer of compact. `bits` is its size for each weight of the source's layers."""

    label = "codes"
    probe = WEIGHT_PROBE
    needs_covariance = True

    def __init__(self, bits: float | None = None) -> None:
        self.bits = bits or DEFAULT_BITS

    def plan(self, sensitivities: dict[str, Sensitivity]) -> None:
        super().plan(sensitivities)
        self.lengths = tuple_lengths(sensitivities, bits_for_the_kept(sensitivities, self.bits))

    def quantize_layer(self, measured: Measured) -> StoredWeights:
        layer = LayerWeights(measured)
        gridded = {name for name, site in layer.sites.items() if has_few_levels(site.weight)}
        steps: dict[str, float] = {}
        if gridded:  # balancing or rotating would take the weights off their levels
            layer.centre()
        else:
            steps = self.condition(layer)

        def encode(name: str) -> IntegerWeight:
            site = layer.sites[name]
            if name in gridded:
                return as_five_levels(site.weight) or as_int8(site.weight)
            return replace(as_codes(site, self.lengths[layer.prefix + name]), step=steps.get(name))

        # The search for codes uses one core, so products are coded side by side, the largest first.
        names = sorted(layer.sites, key=lambda name: -layer.sites[name].weight.numel())
        with ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_SIDE_BY_SIDE)) as pool:
            for name, weight in zip(names, pool.map(encode, names), strict=True):
                layer.store(name, weight)
        return layer.stored()
