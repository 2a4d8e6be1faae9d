"""Wraps a skeleton, whose tensors are named by role, in a layout's ports."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from asrport.contract.graph import GraphSpec, Port
from asrport.contract.weights import Array
from asrport.layouts.layout import PromptRepair
from asrport.support.editing import Editor, is_weight

# Before a role, this says that a port has its values in another shape.
RESHAPED = "reshaped_"


def _port_value(port: Port) -> ir.Value:
    return ir.val(port.name, ir.DataType.from_numpy(np.dtype(port.dtype)), ir.Shape(port.shape))


def _swap_last_axes(editor: Editor, value: ir.Value, port: Port) -> ir.Value:
    return editor.op("Transpose", value, perm=[0, 2, 1]) if port.transposed else value


def _derived_output(editor: Editor, port: Port, made: dict[str, ir.Value]) -> ir.Value:
    role = port.role
    if RESHAPED in role:
        return editor.op("Reshape", made[role.replace(RESHAPED, "")], editor.constant(port.shape))
    if role == "wide_encoded":
        return _pad_axis(editor, made["encoded"], 2, int(port.shape[1 if port.transposed else 2]))
    if role == "log_probs":
        return editor.op("LogSoftmax", made["encoded"], axis=-1)
    if role == "joint_logits":
        scores = [made[name] for name in ("token_logits", "duration_logits") if name in made]
        return editor.op("Unsqueeze", editor.op("Concat", *scores, axis=1), editor.constant([1, 2]))
    if role == "step_log_probs":
        log_probs = editor.op("LogSoftmax", made["token_logits"], axis=-1)
        return editor.op("Unsqueeze", log_probs, editor.constant([1]))
    if role == "next_stacked_cache":
        return editor.op("Unsqueeze", made["next_cache"], editor.constant([0]))
    if role == "encoded_mask":
        is_valid = _valid_frames(editor, made["encoded"], made["encoded_lengths"])
        mask = editor.op("Squeeze", is_valid, editor.constant([2]))
        return editor.cast(mask, _port_value(port).dtype)
    return made[role]


def _derived_inputs(
    editor: Editor, given: dict[str, ir.Value], made: dict[str, ir.Value]
) -> dict[str, ir.Value]:
    """The skeleton's inputs that a layout gives in another form."""
    op, constant, derived = editor.op, editor.constant, {}
    for mask, lengths in (("mask", "lengths"), ("encoded_mask", "encoded_lengths")):
        if mask in given:
            counted = editor.cast(given[mask], ir.DataType.INT64)
            derived[lengths] = op("ReduceSum", counted, constant([1]), keepdims=0)
    for role, value in made.items():
        sizes = [size if isinstance(size, int) else -1 for size in value.shape or ()]
        if RESHAPED + role in given:
            derived[role] = op("Reshape", given[RESHAPED + role], constant(sizes))
        elif f"wide_{role}" in given:
            derived[role] = op(
                "Slice", given[f"wide_{role}"], *map(constant, ([0], sizes[2:], [2]))
            )
    if "stacked_cache" in given:
        derived["cache"] = op("Squeeze", given["stacked_cache"], constant([0]))
    if "token_and_position" in given:
        derived["tokens"] = op("Gather", given["token_and_position"], constant([0]), axis=1)
    return derived


def _repaired_tokens(editor: Editor, given: dict[str, ir.Value], repair: PromptRepair) -> ir.Value:
    """The tokens [batch, count], of which a prompt is made to open as the source's does."""
    op, constant, integer = editor.op, editor.constant, ir.DataType.INT64
    tokens = editor.cast(given["tokens"], integer)
    first = op("Gather", tokens, constant([0]), axis=1)
    difference = op("Sub", first, constant(repair.first_id))
    differs = op("Min", op("ReduceMax", op("Abs", difference), keepdims=0), constant([1]))
    past = op("Shape", given["cache"], start=1, end=2, dtype=integer)
    # [1]: 1 where this is a prompt that needs the repair, else 0.
    start = op("Max", op("Sub", differs, past), constant([0]))
    if repair.is_missing:
        tokens = op("Concat", op("Sub", first, difference), tokens, axis=1)
        start = op("Sub", constant([1]), start)
    return op("Slice", tokens, start, constant([np.iinfo(np.int64).max]), constant([1]))


def _skip_padding(editor: Editor, given: dict[str, ir.Value]) -> None:
    longest = editor.op("Max", editor.op("ReduceMax", given["lengths"]), editor.constant([1]))
    time = editor.constant([1])
    given["features"] = editor.op("Slice", given["features"], editor.constant([0]), longest, time)


def _pad_axis(editor: Editor, value: ir.Value, axis: int, size: int) -> ir.Value:
    """Makes one of three axes that long, with zeros at its end."""
    present = editor.op("Shape", value, start=axis, end=axis + 1, dtype=ir.DataType.INT64)
    missing = editor.op("Sub", editor.constant([size]), present)
    pads = editor.op("Mul", missing, editor.constant(np.arange(6) == 3 + axis))
    return editor.op("Pad", value, pads)


def _valid_frames(editor: Editor, value: ir.Value, lengths: ir.Value) -> ir.Value:
    """[batch, frames, 1], true for each frame of `value` that is within its clip."""
    op, constant = editor.op, editor.constant
    count = op("Squeeze", op("Shape", value, start=1, end=2, dtype=ir.DataType.INT64))
    index = op("Unsqueeze", op("Range", constant(0), count, constant(1)), constant([1]))
    return op("Less", index, op("Unsqueeze", lengths, constant([1, 2])), dtype=ir.DataType.BOOL)


def _fill_padding(editor: Editor, value: ir.Value, lengths: ir.Value, frame: Array) -> ir.Value:
    is_valid = _valid_frames(editor, value, lengths)
    return editor.op("Where", is_valid, value, editor.real(frame), dtype=ir.DataType.FLOAT)


def adapt(
    skeleton: ir.Model,
    spec: GraphSpec,
    skip_padding: bool = False,
    padding_frame: Array | None = None,
    prompt_repair: PromptRepair | None = None,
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
    given |= _derived_inputs(editor, given, made)
    if prompt_repair:
        given["tokens"] = _repaired_tokens(editor, given, prompt_repair)
    if skip_padding:
        _skip_padding(editor, given)
    for role in [role for role in given if role in made]:
        made[role].replace_all_uses_with(editor.cast(given[role], made[role].dtype))
    graph.inputs[:] = [*ports, *weights]
    for port in spec.outputs:
        value = _derived_output(editor, port, given | made)
        if skip_padding and port.role in ("encoded", "log_probs"):
            value = _pad_axis(editor, value, 1, int(port.shape[1]))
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
