"""Wraps a skeleton, whose tensors are named by role, in a layout's ports."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from asrport.contract.graph import GraphSpec, Port
from asrport.contract.weights import Array
from asrport.support.editing import Editor, is_weight


def _port_value(port: Port) -> ir.Value:
    return ir.val(port.name, ir.DataType.from_numpy(np.dtype(port.dtype)), ir.Shape(port.shape))


def _swap_last_axes(editor: Editor, value: ir.Value, port: Port) -> ir.Value:
    return editor.op("Transpose", value, perm=[0, 2, 1]) if port.transposed else value


def _derived_output(editor: Editor, role: str, made: dict[str, ir.Value]) -> ir.Value:
    if role == "log_probs":
        return editor.op("LogSoftmax", made["encoded"], axis=-1)
    if role == "joint_logits":
        scores = [made[name] for name in ("token_logits", "duration_logits") if name in made]
        return editor.op("Unsqueeze", editor.op("Concat", *scores, axis=1), editor.constant([1, 2]))
    return made[role]


def _skip_padding(editor: Editor, given: dict[str, ir.Value]) -> None:
    longest = editor.op("Max", editor.op("ReduceMax", given["lengths"]), editor.constant([1]))
    time = editor.constant([1])
    given["features"] = editor.op("Slice", given["features"], editor.constant([0]), longest, time)


def _pad_frames(editor: Editor, value: ir.Value, frames: int) -> ir.Value:
    present = editor.op("Shape", value, start=1, end=2, dtype=ir.DataType.INT64)
    missing = editor.op("Sub", editor.constant([frames]), present)
    pads = editor.op("Concat", editor.constant([0, 0, 0, 0]), missing, editor.constant([0]), axis=0)
    return editor.op("Pad", value, pads)


def _fill_padding(editor: Editor, value: ir.Value, lengths: ir.Value, frame: Array) -> ir.Value:
    op, constant = editor.op, editor.constant
    count = op("Squeeze", op("Shape", value, start=1, end=2, dtype=ir.DataType.INT64))
    index = op("Unsqueeze", op("Range", constant(0), count, constant(1)), constant([1]))
    is_valid = op("Less", index, op("Unsqueeze", lengths, constant([1, 2])), dtype=ir.DataType.BOOL)
    return op("Where", is_valid, value, editor.real(frame), dtype=ir.DataType.FLOAT)


def adapt(
    skeleton: ir.Model,
    spec: GraphSpec,
    skip_padding: bool = False,
    padding_frame: Array | None = None,
) -> ir.Model:
    """Gives a skeleton the ports of `spec`, in place, and drops whatever they do not need.

    If `padding_frame` [width] is given, it is the output for each frame past a clip's end.
    """
    editor = Editor(skeleton)
    graph = editor.graph
    weights = [value for value in graph.inputs if is_weight(value)]
    made = {str(v.name): v for v in (*graph.inputs, *graph.outputs) if not is_weight(v)}
    for role, value in made.items():
        value.name = f"core_{role}"
    graph.outputs.clear()
    ports = [_port_value(port) for port in spec.inputs]
    given = {p.role: _swap_last_axes(editor, v, p) for p, v in zip(spec.inputs, ports, strict=True)}
    if "mask" in given:
        given["lengths"] = editor.op("ReduceSum", given["mask"], editor.constant([1]), keepdims=0)
    if skip_padding:
        _skip_padding(editor, given)
    for role in [role for role in given if role in made]:
        made[role].replace_all_uses_with(editor.cast(given[role], made[role].dtype))
    graph.inputs[:] = [*ports, *weights]
    for port in spec.outputs:
        value = _derived_output(editor, port.role, given | made)
        if skip_padding and port.role in ("encoded", "log_probs"):
            value = _pad_frames(editor, value, int(port.shape[1]))
        if padding_frame is not None and port.role in ("encoded", "log_probs"):
            value = _fill_padding(editor, value, made["encoded_lengths"], padding_frame)
        value = _swap_last_axes(editor, value, port)
        value = editor.op("Identity", value) if value.is_graph_input() else value
        value.name, value.shape = port.name, ir.Shape(port.shape)
        graph.outputs.append(value)
    model = editor.finish()
    free_axes = sum(isinstance(size, str) for size in spec.inputs[0].shape)
    if spec.role == "encoder" and free_axes < 2:
        _fold_shapes(model, spec)
    return model


def _fold_shapes(model: ir.Model, spec: GraphSpec) -> None:
    """Turns the arithmetic on axes that are now fixed into constants."""
    from onnxscript import optimizer

    optimizer.fold_constants(model, onnx_shape_inference=True)
    passes.RemoveUnusedNodesPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.NameFixPass()(model)
    for port, value in zip(spec.outputs, model.graph.outputs, strict=True):
        value.shape = ir.Shape(port.shape)
