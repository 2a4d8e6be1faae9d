"""Folds a checkpoint's tensors, which go by NeMo's names, into the export module's."""

import math
from collections.abc import Callable

import torch

from asrport.contract.model import ModelSpec
from asrport.contract.weights import Array, Tensors, part_of
from asrport.heads.catalog import head_for
from asrport.network.subsampling import SILENCING_WEIGHT
from asrport.network.tensors import (
    CheckpointTensors,
    Folded,
    Reader,
    as_projection,
    subsampling_names,
)

BATCH_NORM_EPSILON = 1e-5


class FoldedWeights:
    """A checkpoint's weights as the export's modules take them, made one part at a time.

    `key` stands for their content, in the cache.
    """

    def __init__(self, spec: ModelSpec, source: CheckpointTensors, key: object) -> None:
        self.spec, self.source, self.key = spec, source, [key, spec]
        # The encoder's parts, in the order in which they run.
        self.parts = ["subsampling", *(f"layers.{i}" for i in range(spec.encoder.layers)), "head"]
        self._latest: dict[str, Tensors] = {}

    def part(self, part: str) -> Tensors:
        """One part in float32. Matrices are transposed views, since most users need no copy."""
        if part not in self._latest:
            if part.startswith("layers."):
                folded = _layer(self.spec, Reader(self.source, f"encoder.{part}."))
            else:
                folded = _PARTS[part](self.spec, Reader(self.source))
            self._latest = {part: {f"{part}.{name}": t.numpy() for name, t in folded.items()}}
        return self._latest[part]

    def read(self, name: str) -> Array:
        """One tensor. Reading part by part folds each only once."""
        return self.part(part_of(name))[name]


def _subsampling(spec: ModelSpec, read: Reader) -> Folded:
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
    return folded | as_projection("out", channels_last, bias, scale)


def _attention(spec: ModelSpec, read: Reader) -> Folded:
    scale = (spec.encoder.width // spec.encoder.heads) ** -0.5
    content_bias, position_bias = read("self_attn.pos_bias_u"), read("self_attn.pos_bias_v")
    (query, query_bias), key, value = (read.pair(f"self_attn.linear_{x}") for x in "qkv")
    weight = torch.cat([query * scale, key[0], value[0]])
    bias = torch.cat([(query_bias + content_bias.flatten()) * scale, key[1], value[1]])
    positions = read("self_attn.linear_pos.weight").T
    folded = {
        **read.copy("norm_self_att", "attention.norm"),
        **as_projection("attention.qkv", weight, bias),
        "attention.sine.weight": positions[0::2],
        "attention.cosine.weight": positions[1::2],
        "attention.position_bias": ((position_bias - content_bias) * scale)[:, None],
        **read.project("self_attn.linear_out", "attention.out"),
    }
    if spec.encoder.global_token:
        folded["attention.content_bias"] = (content_bias * scale)[:, None]
    return folded


def _convolution(spec: ModelSpec, read: Reader) -> Folded:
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


def _layer(spec: ModelSpec, read: Reader) -> Folded:
    folded = _attention(spec, read) | _convolution(spec, read) | read.copy("norm_out", "norm")
    for half in "12":
        folded |= read.copy(f"norm_feed_forward{half}", f"ff{half}.norm")
        folded |= read.project(f"feed_forward{half}.linear1", f"ff{half}.up")
        folded |= read.project(f"feed_forward{half}.linear2", f"ff{half}.down", 0.5)
    return folded


def _projection(spec: ModelSpec, read: Reader) -> tuple[torch.Tensor, torch.Tensor]:
    """The head's linear layers as one weight [outputs, width] and bias."""
    (weight, bias), *later = (
        [torch.cat(tensors) for tensors in zip(*map(read.pair, names), strict=True)]
        for names in head_for(spec.head).projection()
    )
    for next_weight, next_bias in later:
        weight, bias = next_weight @ weight, next_weight @ bias + next_bias
    return weight, bias


def _head(spec: ModelSpec, read: Reader) -> Folded:
    weight, bias = _projection(spec, read)
    if not spec.prompt:
        return {"weight": weight.flatten(1).T, "bias": bias}
    (first, first_bias), (second, second_bias) = (read.pair(f"prompt_kernel.{n}") for n in (0, 2))
    of_frame, of_prompt = first.tensor_split([spec.encoder.width], 1)
    return {
        **as_projection("up", of_frame, first_bias),
        "prompts.weight": of_prompt.T,
        # Nothing lies between the prompt network's last layer and the head's projection.
        **as_projection("out", weight @ second, weight @ second_bias + bias),
    }


def _decoder(spec: ModelSpec, read: Reader) -> Folded:
    network = head_for(spec.head).decoder_network()
    return network.fold(read) if network else {}


_PARTS: dict[str, Callable[[ModelSpec, Reader], Folded]] = {
    "subsampling": _subsampling,
    "head": _head,
    "decoder": _decoder,
}
