"""fp16 through onnxconverter-common, on the skeleton, so that it never holds a weight."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx_ir as ir
from onnxconverter_common import float16

from asrport.contract.weights import Sensitivity, scope_of
from asrport.support.editing import Editor, is_weight
from asrport.variants.quantizers.allotting import most_sensitive

# Other speech can drive a scope harder than calibration did, so leave a factor of four.
SAFE_PEAK = 65504 / 4
# The share of the weights, in the most sensitive scopes, that is multiplied in fp32.
FP32_SHARE = 0.25
_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16


def overflowing_scopes(peaks: Mapping[str, float]) -> list[str]:
    """The scopes whose largest magnitude comes too near the limit of fp16."""
    return [scope for scope, peak in peaks.items() if not peak < SAFE_PEAK]


def sensitive_scopes(sensitivities: dict[str, Sensitivity]) -> list[str]:
    """The scopes in which the rounding of fp16 sums would do the most harm."""
    by_scope: dict[str, list[Sensitivity]] = {}
    for name, found in sensitivities.items():
        by_scope.setdefault(scope_of(name), []).append(found)
    # WebGPU adds up a product in fp16, so its error grows with the number of terms.
    harms = {
        scope: Sensitivity(
            np.array([sum(found.harms.sum() * found.inputs for found in products)]),
            inputs=sum(found.inputs * len(found.harms) for found in products),
        )
        for scope, products in by_scope.items()
    }
    # The parts around the layers are small, and nothing dilutes their errors.
    return ["subsampling", *sorted(most_sensitive(harms, FP32_SHARE)), "head"]


def _fp32_nodes(graph: ir.Graph, scopes: Collection[str]) -> Iterator[ir.Node]:
    """A node is in the scope of its weight, or else of the latest node that it reads."""
    position = {node: index for index, node in enumerate(graph)}
    scope: dict[ir.Node, str] = {}
    for node in graph:
        weights = [value for value in node.inputs if value and is_weight(value)]
        earlier = [other for other in node.predecessors() if other in scope]
        if weights:
            scope[node] = scope_of(str(weights[0].name))
        elif earlier:
            scope[node] = scope[max(earlier, key=position.__getitem__)]
        if scope.get(node) in scopes:
            yield node
    # fp16 cannot count past 2048, so positions stay fp32 up to and including their sinusoids.
    pending = [node for node in graph if node.op_type in ("Sin", "Cos")]
    while pending:
        yield (node := pending.pop())
        pending += [other for other in node.predecessors() if other.outputs[0].dtype == _FLOAT]


def _is_cast(node: ir.Node | None, dtype: ir.DataType) -> bool:
    return node is not None and node.op_type == "Cast" and node.attributes["to"].value == dtype


def _restore_input(editor: Editor, value: ir.Value) -> None:
    """Makes an input fp32 again, with a Cast for those who read it in fp16."""
    uses, value.dtype = value.uses(), _FLOAT
    narrow = editor.cast(value, _HALF)
    for node, index in uses:
        node.replace_input_with(index, narrow)


def to_fp16(model: ir.Model, fp32_scopes: Collection[str], sensitive: Collection[str]) -> ir.Model:
    """A skeleton that computes in fp16, but for these scopes. Inputs and outputs stay fp32.

    The weights of the `sensitive` scopes are still stored in fp16, and widened on loading.
    """
    graph = model.graph
    blocked = [node.name for node in _fp32_nodes(graph, {*fp32_scopes, *sensitive})]
    # As inputs, constants that fp16 and fp32 nodes share get a Cast; as initializers they do not.
    constants = {n: v.const_value for n, v in graph.initializers.items() if v.dtype == _FLOAT}
    for name in constants:
        graph.inputs.append(graph.initializers.pop(name))
    converted = float16.convert_float_to_float16(
        ir.to_proto(model),
        min_positive_val=0.0,
        max_finite_val=math.inf,
        disable_shape_infer=True,
        op_block_list=[],
        node_block_list=blocked,
    )
    editor = Editor(ir.from_proto(converted))
    graph = editor.graph
    for value in [value for value in graph.inputs if value.dtype == _HALF]:
        stays_narrow = is_weight(value) and scope_of(str(value.name)) not in fp32_scopes
        if not stays_narrow and any(_is_cast(node, _FLOAT) for node in value.consumers()):
            _restore_input(editor, value)
        if (tensor := constants.get(str(value.name))) is not None:
            graph.inputs.remove(value)
            value.const_value = ir.tensor(tensor.numpy().astype(value.dtype.numpy()))  # type: ignore[union-attr]
            graph.register_initializer(value)
        elif not is_weight(value) and value.dtype == _HALF:
            _restore_input(editor, value)
    for index, value in enumerate(list(graph.outputs)):
        if value.dtype == _HALF:
            name, value.name = str(value.name), f"{value.name}_fp16"
            graph.outputs[index] = wide = editor.cast(value, _FLOAT)
            wide.name, wide.shape = name, value.shape
    # The converter leaves round trips through fp16 between nodes that it was told to keep in fp32.
    for node in list(graph):
        narrowing = node.inputs[0].producer() if _is_cast(node, _FLOAT) else None  # type: ignore[union-attr]
        if narrowing and _is_cast(narrowing, _HALF):
            narrowing_input = narrowing.inputs[0]
            if node.outputs[0].is_graph_output():
                node.replace_input_with(0, narrowing_input)
            else:
                node.outputs[0].replace_all_uses_with(narrowing_input)  # type: ignore[arg-type]
    return editor.finish()
