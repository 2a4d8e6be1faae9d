"""Traces the export modules into skeletons: graphs whose weights are still inputs.

One layer is traced and repeated, so tracing costs the same at any depth. A skeleton's other
inputs and its outputs are named by their roles.
"""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import FLOAT, INT32, INT64, opset18, optimizer
from torch import Tensor, nn

from asrport.contract.graph import IR_VERSION, LEAD_FRAMES, OPSET
from asrport.contract.model import ModelSpec
from asrport.network.attention import relative_positions
from asrport.network.decoder import DecoderNetwork, Example
from asrport.network.encoder import Encoder, Layer, StreamingEncoder

LAYER_DOMAIN = "asrport"
SHARED_INPUTS = 5
CACHES = ("attention_cache", "conv_cache")
# Any size but 1, which the tracer would take for a constant.
TRACED_BATCH, TRACED_FRAMES = 3, 21


def _integer_division(dividend: INT64, divisor: INT64, rounding_mode: str = "trunc") -> INT64:
    """The exporter's own translation goes through floats, which fp16 would then round."""
    return opset18.Div(dividend, divisor)


def _gather(data: FLOAT, dim: int, index: INT32, sparse_grad: bool = False) -> FLOAT:
    """The exporter's own widens the indices, of which there is one for each attention score."""
    return opset18.GatherElements(data, index, axis=dim)


_TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.div.Tensor_mode: _integer_division,
    torch.ops.aten.gather.default: _gather,
}


def trace(
    module: nn.Module, inputs: dict[str, Example], outputs: Sequence[str], prefix: str = ""
) -> ir.Model:
    """Traces a module. Its parameters become inputs, whose names start with `prefix`."""
    dynamic = torch.export.Dim.DYNAMIC
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(example.tensor for example in inputs.values()),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=[dict.fromkeys(e.free_axes, dynamic) for e in inputs.values()],
            opset_version=OPSET,
            custom_translation_table=_TRANSLATIONS,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model: ir.Model = program.model
    for name, _ in module.named_parameters():
        weight = model.graph.initializers.pop(name)
        weight.const_value, weight.name = None, prefix + name
        model.graph.inputs.append(weight)
    optimizer.optimize_ir(model)
    # Each trace numbers its symbolic axes anew, and onnxruntime takes equal names for equal sizes.
    for value in (value for node in model.graph for value in node.outputs):
        if value.shape is not None:
            value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in value.shape])
    passes.ClearMetadataAndDocStringPass()(model)
    model.ir_version = IR_VERSION
    return model


def _layer_call(*inputs: Tensor) -> Sequence[Tensor]:
    """Leaves a placeholder node with the shapes of the rows and caches that it is given."""
    carried = inputs[SHARED_INPUTS:]
    return torch.onnx.ops.symbolic_multi_out(
        f"{LAYER_DOMAIN}::Layer",
        inputs,
        dtypes=[tensor.dtype for tensor in carried],
        shapes=[tensor.shape for tensor in carried],
        version=1,
    )


def _repeat_layer(model: ir.Model, layer: ir.Model) -> ir.Model:
    graph = model.graph
    calls = [node for node in graph if node.domain == LAYER_DOMAIN]
    weights = layer.graph.inputs[len(calls[0].inputs) :]
    for index, call in enumerate(calls):
        first = len(call.inputs)
        call.resize_inputs(first + len(weights))
        for position, weight in enumerate(weights, first):
            value = ir.val(f"layers.{index}.{weight.name}", weight.dtype, weight.shape)
            graph.inputs.append(value)
            call.replace_input_with(position, value)
    # A function's body cannot own initializers.
    for constant in list(layer.graph.initializers.values()):
        assert constant.const_value is not None
        node = ir.node("Constant", [], {"value": constant.const_value})
        layer.graph.insert_before(layer.graph[0], node)
        constant.replace_all_uses_with(node.outputs[0])
    layer.graph.initializers.clear()
    function = ir.Function(LAYER_DOMAIN, "Layer", graph=layer.graph, attributes=[])
    model.functions[function.identifier()] = function
    return ir.passes.Sequential(
        passes.InlinePass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.NameFixPass(),
    )(model).model


def trace_encoder(spec: ModelSpec, streaming: bool) -> ir.Model:
    """The encoder's skeleton. Batch and length are free; a streaming window has its one length."""
    encoder, batch = spec.encoder, TRACED_BATCH
    left, right = encoder.context if streaming else (0, 0)
    frames = right + 1 if streaming else TRACED_FRAMES
    time = () if streaming else (1,)
    lengths = Example(torch.ones(batch, dtype=torch.int64), (0,))
    feature_frames = (frames + LEAD_FRAMES - 1) * encoder.subsampling_factor + 1
    inputs = {
        "features": Example(torch.zeros(batch, feature_frames, spec.features.mel_bins), (0, *time)),
        "lengths": lengths,
    }
    outputs = ["encoded", "encoded_lengths"]
    windowed = not streaming and encoder.context != (-1, -1)
    keys = 2 * frames if encoder.global_token else left + frames
    mask = torch.zeros(batch, 1, frames if windowed else 1, keys)
    sines, cosines, columns = relative_positions(encoder, batch, frames, left + frames)
    distances = (0,) if min(encoder.context) < 0 else ()
    layer_inputs: dict[str, Example] = {
        "keep": Example(torch.zeros(batch, frames), (0, *time)),
        "mask": Example(mask, (0,) if streaming else (0, 2, 3) if windowed else (0, 3)),
        "sines": Example(sines, distances),
        "cosines": Example(cosines, distances),
        "columns": Example(columns.contiguous(), (0,) if streaming else (0, 2, 3)),
        "rows": Example(torch.zeros(batch * frames, encoder.width), (0,)),
    }
    if streaming:
        shapes = [(left, 2 * encoder.width), (encoder.conv_left, encoder.width)]
        for name, shape in zip(CACHES, shapes, strict=True):
            inputs[name] = Example(torch.zeros(batch, encoder.layers, *shape), (0,))
            layer_inputs[name] = Example(torch.zeros(batch, *shape), (0,))
        inputs["cache_lengths"] = Example(lengths.tensor.clone(), (0,))
        outputs += [f"next_{name}" for name in (*CACHES, "cache_lengths")]
    if spec.prompt:
        inputs["prompts"] = Example(lengths.tensor.clone(), (0,))
    layer = trace(
        Layer(encoder), layer_inputs, [f"next_{n}" for n in list(layer_inputs)[SHARED_INPUTS:]]
    )
    module = (StreamingEncoder if streaming else Encoder)(spec, _layer_call)
    return _repeat_layer(trace(module, inputs, outputs), layer)


def trace_decoder(network: DecoderNetwork) -> ir.Model:
    """A head's decoder graph, with a free batch size."""
    return trace(network, network.examples(TRACED_BATCH), network.output_roles(), "decoder.")
