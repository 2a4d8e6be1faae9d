"""Folds a checkpoint's tensors, which go by NeMo's names, into the export module's."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from asrport.contract.model import ModelSpec
from asrport.contract.weights import Tensors
from asrport.export.subsampling import SILENCING_WEIGHT
from asrport.loaders.tensors import CheckpointTensors, subsampling_names

BATCH_NORM_EPSILON = 1e-5
Folded = dict[str, Tensor]


def encoder_parts(spec: ModelSpec) -> list[str]:
    return ["subsampling", *(f"layers.{i}" for i in range(spec.encoder.layers)), "head"]


def fold(spec: ModelSpec, source: CheckpointTensors, part: str) -> Tensors:
    """The float32 weights of one part. Matrices are transposed views: most users need no copy."""
    if part.startswith("layers."):
        folded = _layer(spec, _Reader(source, f"encoder.{part}."))
    else:
        folded = _PARTS[part](spec, _Reader(source, ""))
    return {f"{part}.{name}": tensor.numpy() for name, tensor in folded.items()}


class _Reader:
    def __init__(self, source: CheckpointTensors, prefix: str) -> None:
        self.source, self.prefix = source, prefix

    def __call__(self, name: str) -> Tensor:
        return self.source.read(self.prefix + name)

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        """A layer's weight and bias; the bias is zero in a model built without."""
        weight = self(f"{name}.weight")
        has_bias = f"{self.prefix}{name}.bias" in self.source.shapes
        return weight, self(f"{name}.bias") if has_bias else torch.zeros(len(weight))

    def copy(self, name: str, target: str) -> Folded:
        weight, bias = self.pair(name)
        return {f"{target}.weight": weight, f"{target}.bias": bias}

    def project(self, name: str, target: str, scale: float = 1.0) -> Folded:
        return _projection(target, *self.pair(name), scale)


def _projection(name: str, weight: Tensor, bias: Tensor, scale: float = 1.0) -> Folded:
    matrix = weight.flatten(1).T
    return {
        f"{name}.weight": matrix if scale == 1 else matrix * scale,
        f"{name}.bias": bias * scale,
    }


def _subsampling(spec: ModelSpec, read: _Reader) -> Folded:
    folded: Folded = {}
    for stage, (strided, pointwise) in enumerate(subsampling_names(spec.encoder)):
        folded |= read.copy(strided, f"strided.{stage}")
        if pointwise:
            folded |= read.copy(pointwise, f"pointwise.{stage}")
    silencing = torch.zeros_like(folded["strided.0.weight"])
    silencing[:, :, 1] = SILENCING_WEIGHT
    folded["strided.0.weight"] = torch.cat([folded["strided.0.weight"], silencing], 1)
    weight, bias = read.pair("encoder.pre_encode.out")
    channels_last = weight.unflatten(1, (spec.encoder.subsampling_channels, -1)).transpose(1, 2)
    scale = math.sqrt(spec.encoder.width) if spec.encoder.scale_input else 1.0
    return folded | _projection("out", channels_last, bias, scale)


def _attention(spec: ModelSpec, read: _Reader) -> Folded:
    scale = (spec.encoder.width // spec.encoder.heads) ** -0.5
    content_bias, position_bias = read("self_attn.pos_bias_u"), read("self_attn.pos_bias_v")
    (query, query_bias), key, value = (read.pair(f"self_attn.linear_{x}") for x in "qkv")
    weight = torch.cat([query * scale, key[0], value[0]])
    bias = torch.cat([(query_bias + content_bias.flatten()) * scale, key[1], value[1]])
    positions = read("self_attn.linear_pos.weight").T
    return {
        **read.copy("norm_self_att", "attention.norm"),
        **_projection("attention.qkv", weight, bias),
        "attention.sine.weight": positions[0::2],
        "attention.cosine.weight": positions[1::2],
        "attention.position_bias": ((position_bias - content_bias) * scale)[:, None],
        **read.project("self_attn.linear_out", "attention.out"),
    }


def _convolution(spec: ModelSpec, read: _Reader) -> Folded:
    folded = read.copy("norm_conv", "conv.norm") | read.project("conv.pointwise_conv1", "conv.up")
    weight, bias = read.pair("conv.depthwise_conv")
    if spec.encoder.conv_norm == "layer_norm":
        folded |= read.copy("conv.batch_norm", "conv.inner_norm")
    else:
        gain, shift = read.pair("conv.batch_norm")
        gain = gain / (read("conv.batch_norm.running_var") + BATCH_NORM_EPSILON).sqrt()
        weight = weight * gain[:, None, None]
        bias = (bias - read("conv.batch_norm.running_mean")) * gain + shift
    folded |= {"conv.depthwise.weight": weight[:, None], "conv.depthwise.bias": bias}
    return folded | read.project("conv.pointwise_conv2", "conv.down")


def _layer(spec: ModelSpec, read: _Reader) -> Folded:
    folded = _attention(spec, read) | _convolution(spec, read) | read.copy("norm_out", "norm")
    for half in "12":
        folded |= read.copy(f"norm_feed_forward{half}", f"ff{half}.norm")
        folded |= read.project(f"feed_forward{half}.linear1", f"ff{half}.up")
        folded |= read.project(f"feed_forward{half}.linear2", f"ff{half}.down", 0.5)
    return folded


def _head(spec: ModelSpec, read: _Reader) -> Folded:
    weight, bias = read.pair("ctc" if spec.head.kind == "ctc" else "joint.enc")
    return {"weight": weight.flatten(1).T, "bias": bias}


def _decoder(spec: ModelSpec, read: _Reader) -> Folded:
    folded = {"embedding.weight": read("decoder.prediction.embed.weight")}
    for index in range(spec.head.lstm_layers):
        of_input, of_state, *biases = (
            read(f"decoder.prediction.dec_rnn.lstm.{name}_l{index}")
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        weight = torch.cat([of_input, of_state], 1)
        folded |= _projection(f"gates.{index}", weight, biases[0] + biases[1])
    folded |= read.project("joint.pred", "prediction")
    (weight, bias), classes = read.pair("joint.out"), spec.head.classes
    folded |= _projection("tokens", weight[:classes], bias[:classes])
    if spec.head.durations:
        folded |= _projection("durations", weight[classes:], bias[classes:])
    return folded


_PARTS: dict[str, Callable[[ModelSpec, _Reader], Folded]] = {
    "subsampling": _subsampling,
    "head": _head,
    "decoder": _decoder,
}
