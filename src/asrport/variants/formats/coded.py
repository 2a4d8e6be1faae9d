"""Weights that are codes on disk. onnxruntime expands them to int8 as it loads the graph."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from asrport.contract.weights import Array
from asrport.variants.formats.codebooks import codebook
from asrport.variants.formats.format import Product, WeightEditor
from asrport.variants.formats.int8 import IntegerWeight
from asrport.variants.formats.turns import in_its_turn

# The tuple length that stands for columns which are stored as they are.
PLAIN = 1
# Six weights of five levels each fit in 16 bits.
LEVELS, LEVELS_PER_CODE = 5, 6


def _expanded(editor: WeightEditor, product: Product, codes: ir.Value, table: ir.Value) -> ir.Value:
    """int8 [rows, tuples * length], from codes [rows, tuples] and a table [codes, length]."""
    # The position table must be a constant from the first pass on, or it is optimised less well.
    if product.bias is not None:
        codes = in_its_turn(editor, codes)
    tuples = editor.op("Gather", table, editor.cast(codes, ir.DataType.INT32))
    return editor.op("Reshape", tuples, editor.constant([product.inputs, -1]))


@dataclass(frozen=True, kw_only=True)
class CodedWeight(IntegerWeight):
    """Each code stands for a few neighbours in a row; see `codebooks`.

    `runs` lists the columns from left to right as (weights to a code, columns). Each run takes the
    next columns of `codes`, uint16 [inputs, tuples], or if it is PLAIN of `values`, int8.
    """

    codes: Array
    values: Array
    runs: list[tuple[int, int]]

    @property
    def bits_per_weight(self) -> float:
        return 8 * (self.codes.nbytes + self.values.nbytes) / (len(self.codes) * len(self.scales))

    def integers(self, editor: WeightEditor, product: Product) -> ir.Value:
        codes, values, pieces = self.codes, self.values, []
        for index, (length, columns) in enumerate(self.runs):
            if length == PLAIN:
                taken, values = np.hsplit(values, [columns])
                pieces.append(editor.weight(f"{product.name}.{index}.int8", taken))
            else:
                taken, codes = np.hsplit(codes, [columns // length])
                table = editor.weight(f"codebooks.{length}", codebook(length))
                stored = editor.weight(f"{product.name}.{index}.codes", taken)
                pieces.append(_expanded(editor, product, stored, table))
        return editor.op("Concat", *pieces, axis=1) if pieces[1:] else pieces[0]


@dataclass(frozen=True, kw_only=True)
class FiveLevelWeight(IntegerWeight):
    """Column j holds only 0, ±`small` and ±`large[j]`.

    A code of `codes`, uint16 [inputs, tuples], is six neighbours as digits in base 5, lowest first;
    digits 0 to 4 are the levels in rising order. The last code of a row may have spare digits.
    """

    codes: Array
    small: int
    large: Array

    min_onnxruntime = "1.24.1"  # for Min and Max of int8

    @property
    def bits_per_weight(self) -> float:
        return 8 * int(self.codes[0].nbytes) / len(self.scales)

    def integers(self, editor: WeightEditor, product: Product) -> ir.Value:
        op, constant, name = editor.op, editor.constant, product.name
        places = LEVELS ** np.arange(LEVELS_PER_CODE)
        digits = np.arange(LEVELS**LEVELS_PER_CODE)[:, None] // places % LEVELS
        levels = np.array([-127, -self.small, 0, self.small, 127], np.int8)
        table = editor.weight(f"codebooks.levels_{self.small}", levels[digits])
        weight = _expanded(editor, product, editor.weight(f"{name}.codes", self.codes), table)
        weight = op("Slice", weight, constant([0]), constant([product.outputs]), constant([1]))
        # The table's ±127 is cut down to each column's own large level.
        weight = op("Min", weight, editor.weight(f"{name}.highest", self.large))
        return op("Max", weight, editor.weight(f"{name}.lowest", -self.large))
