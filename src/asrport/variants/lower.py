"""Rewrites a skeleton's products to suit the formats in which their weights are stored."""

import numpy as np
import onnx_ir as ir

from asrport.contract.weights import Tensors
from asrport.support.editing import is_weight
from asrport.variants.formats.format import Product, StoredWeights, WeightEditor, WeightFormat
from asrport.variants.pruning import narrow_skeleton

# Enough for the 30 s pieces that long audio is cut into.
NEAR_DISTANCES = 384


def _range_behind(value: ir.Value | None) -> ir.Value | None:
    """The Range that a value is computed from: none where the shapes are fixed."""
    node = value.producer() if value else None
    if node is None or node.op_type == "Range":
        return node.outputs[0] if node else None
    return next(filter(None, map(_range_behind, node.inputs)), None)


def _fold_near_positions(editor: WeightEditor, scores: ir.Node) -> None:
    """Takes the near columns of the position table from constants, computed once on loading."""
    op, constant, table = editor.op, editor.constant, scores.inputs[1]
    if table is None or (distances := _range_behind(table)) is None:
        return
    # [heads, columns, head], so that a run of columns is a few large copies.
    table = op("Transpose", table, perm=[0, 2, 1])
    near = editor.recomputed(table, distances, constant(np.arange(NEAR_DISTANCES)[::-1]))
    # Slices clamp: a short clip takes the table's last columns, and has no far ones.
    first = op("Mul", op("Shape", distances), constant(-2))
    near = op("Slice", near, first, constant([2 * NEAR_DISTANCES]), constant([1]))
    far = op("Slice", distances, constant([0]), constant([-NEAR_DISTANCES]))
    far = editor.recomputed(table, distances, far)
    scores.replace_input_with(1, op("Transpose", op("Concat", far, near, axis=1), perm=[0, 2, 1]))


def _widen(editor: WeightEditor, weight: ir.Value) -> None:
    """Keeps a weight in fp16 on disk."""
    weight.dtype = ir.DataType.FLOAT16
    uses, wide = weight.uses(), editor.cast(weight, ir.DataType.FLOAT)
    for node, index in uses:
        node.replace_input_with(index, wide)


def _look_up_integers(editor: WeightEditor, weight: ir.Value) -> None:
    """Keeps an embedding in int8, with a scale for each row. A row is widened after its lookup."""
    (lookup,) = weight.consumers()
    name, tokens = str(weight.name).removesuffix("weight") + "scales", lookup.inputs[1]
    weight.dtype = ir.DataType.INT8
    rows = editor.cast(editor.op("Gather", weight, tokens), ir.DataType.FLOAT)
    scales = editor.op("Gather", editor.weight(name, editor.arrays[name]), tokens)
    lookup.outputs[0].replace_all_uses_with(editor.op("Mul", rows, scales))


def _replace_product(editor: WeightEditor, weight: ir.Value, encoded: WeightFormat) -> None:
    name = str(weight.name).removesuffix(".weight")
    (matmul,) = weight.consumers()
    rows, replaced = matmul.inputs[0], matmul.outputs[0]
    assert rows is not None and rows.dtype is not None and weight.shape is not None
    (inputs, outputs), dtype = weight.shape.numpy(), rows.dtype.numpy()
    if encoded.centre is not None:
        rows = editor.op("Sub", rows, editor.weight(f"{name}.centre", encoded.centre))
    if encoded.rotation is not None:
        runs = editor.op("Reshape", rows, editor.constant([-1, len(encoded.rotation)]))
        mixed = editor.op("MatMul", runs, editor.constant(encoded.rotation, dtype))
        rows = editor.op("Reshape", mixed, editor.constant([-1, inputs]))
    bias = editor.arrays.get(f"{name}.bias")
    addition = None if bias is None else replaced.consumers()[0]
    product = Product(name, rows, addition.inputs[1] if addition else None, inputs, outputs)
    result = encoded.multiply(editor, product)
    if encoded.common is not None:
        shared = editor.op("MatMul", rows, editor.weight(f"{name}.common", encoded.common))
        result = editor.op("Add", result, shared)
    if addition and (encoded.adds_bias or not np.any(bias)):  # nothing is left to add
        total = addition.outputs[0]
        replaced = replaced if total.is_graph_output() else total
    replaced.replace_all_uses_with(result)


def lower(model: ir.Model, stored: StoredWeights) -> tuple[ir.Model, Tensors]:
    """Edits a skeleton in place. Returns it, with the value of each weight that it now takes."""
    narrow_skeleton(model, stored.plain)
    editor = WeightEditor(model, stored.plain)
    for weight in filter(is_weight, list(model.graph.inputs)):
        name = str(weight.name)
        if name not in stored.plain:
            _replace_product(editor, weight, stored.encoded[name.removesuffix(".weight")])
        elif stored.plain[name].dtype == np.float16 and weight.dtype == ir.DataType.FLOAT:
            _widen(editor, weight)
        elif stored.plain[name].dtype == np.int8:
            _look_up_integers(editor, weight)
    if all(encoded.folds_constants for encoded in stored.encoded.values()):
        for node in [node for node in model.graph if node.op_type == "GatherElements"]:
            _fold_near_positions(editor, node.predecessors()[0])
    return editor.finish(), editor.arrays
