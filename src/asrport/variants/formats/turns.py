"""Makes onnxruntime expand a graph's weights a few at a time while it loads.

Its constant folding keeps every intermediate tensor until a whole pass has ended, which for coded
weights is three times their int8 size. It runs up to ten passes, so the weights take turns: each
waits for a value that only becomes a constant in its own pass. A Dropout is never folded, but is
removed at the start of a pass; inside an If it stays until the If is inlined, which happens once
the turn before has made the condition constant.
"""

import numpy as np
import onnx_ir as ir

from asrport.contract.weights import part_of
from asrport.variants.formats.format import WeightEditor

TURNS = 6


def _zero_from_pass(editor: WeightEditor, turn: int) -> ir.Value:
    """A float 0 of shape [1], which is first known to be constant in pass `turn`."""
    zero, key = editor.real([0]), f"turn {turn}"
    if turn == 0:
        return zero
    if key not in editor.shared:
        branches = {}
        for side in ("then", "else"):
            result = ir.val(f"turn_{turn}_{side}", ir.DataType.FLOAT, [1])
            nodes = [ir.node("Dropout", [zero], outputs=[result])]
            branches[f"{side}_branch"] = ir.Graph([], [result], nodes=nodes, name=side)
        condition = editor.cast(_zero_from_pass(editor, turn - 1), ir.DataType.BOOL)
        editor.shared[key] = editor.op("If", condition, dtype=ir.DataType.FLOAT, **branches)
    return editor.shared[key]


def in_its_turn(editor: WeightEditor, codes: ir.Value) -> ir.Value:
    """The 2-D weight `codes` unchanged, but not constant until the pass that its layer is given."""
    turn = int(part_of(str(codes.name)).removeprefix("layers.")) % TURNS
    if turn == 0:
        return codes
    zero = editor.cast(_zero_from_pass(editor, turn), ir.DataType.INT64)
    same_shape = editor.op("Add", zero, editor.constant(np.array(codes.shape)))
    return editor.op("Reshape", codes, same_shape)
