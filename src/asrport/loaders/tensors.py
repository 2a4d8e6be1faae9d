"""A checkpoint's tensors, read one at a time and checked against its settings."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from asrport.contract.model import EncoderSpec, ModelSpec
from asrport.errors import SourceError

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class CheckpointTensors:
    """Names are NeMo's, with `ctc` and `joint.out` for the output layers, whose names vary."""

    shapes: Shapes
    fetch: Callable[[str], Tensor]

    def read(self, name: str) -> Tensor:
        tensor = self.fetch(name).detach().float()
        if not torch.isfinite(tensor.sum()):
            raise SourceError(f"The checkpoint's tensor {name} holds NaN or infinity.")
        return tensor

    def check(self, spec: ModelSpec) -> None:
        """Refuses a missing, unused or misshapen tensor: each would change the function."""
        expected = expected_shapes(spec)
        faults = {
            "missing": sorted(expected.keys() - self.shapes.keys()),
            "unused": sorted(self.shapes.keys() - expected.keys()),
            "wrong shape": [
                f"{name} is {list(self.shapes[name])}, not {list(shape)}"
                for name, shape in expected.items()
                if self.shapes.get(name, shape) != shape
            ],
        }
        lines = [
            f"  {kind} ({len(names)}): {', '.join(names[:5])}{', ...' if names[5:] else ''}"
            for kind, names in faults.items()
            if names
        ]
        if lines:
            raise SourceError(
                "\n".join(["The checkpoint's tensors do not fit its config:", *lines])
            )


def renamed(name: str, replacements: dict[str, str]) -> str:
    for pattern, replacement in replacements.items():
        name = re.sub(pattern, replacement, name)
    return name


def subsampling_names(spec: EncoderSpec) -> list[tuple[str, str | None]]:
    """Each stage's strided convolution, and the pointwise one after it if there is one."""
    name = "encoder.pre_encode.conv.{}".format
    if spec.subsampling == "striding":
        return [(name(2 * stage), None) for stage in range(spec.stages)]
    return [(name(0), None), *((name(3 * s - 1), name(3 * s)) for s in range(1, spec.stages))]


def _affine(name: str, *shape: int, bias: bool = True) -> Shapes:
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def _layer_shapes(spec: EncoderSpec) -> Iterator[Shapes]:
    width, wide = spec.width, spec.feed_forward_width
    for name in ("feed_forward1", "self_att", "conv", "feed_forward2", "out"):
        yield _affine(f"norm_{name}", width)
    for name in ("feed_forward1", "feed_forward2"):
        yield _affine(f"{name}.linear1", wide, width, bias=spec.linear_bias)
        yield _affine(f"{name}.linear2", width, wide, bias=spec.linear_bias)
    for name in ("q", "k", "v", "out"):
        yield _affine(f"self_attn.linear_{name}", width, width, bias=spec.linear_bias)
    yield _affine("self_attn.linear_pos", width, width, bias=False)
    yield {f"self_attn.pos_bias_{name}": (spec.heads, width // spec.heads) for name in "uv"}
    yield _affine("conv.pointwise_conv1", 2 * width, width, 1, bias=spec.conv_bias)
    yield _affine("conv.depthwise_conv", width, 1, spec.conv_kernel, bias=spec.conv_bias)
    yield _affine("conv.pointwise_conv2", width, width, 1, bias=spec.conv_bias)
    yield _affine("conv.batch_norm", width)
    if spec.conv_norm == "batch_norm":
        yield {f"conv.batch_norm.running_{name}": (width,) for name in ("mean", "var")}


def expected_shapes(spec: ModelSpec) -> Shapes:
    encoder, head, channels = spec.encoder, spec.head, spec.encoder.subsampling_channels
    shapes: Shapes = {}
    for stage, (strided, pointwise) in enumerate(subsampling_names(encoder)):
        shapes |= _affine(strided, channels, 1 if pointwise or stage == 0 else channels, 3, 3)
        if pointwise:
            shapes |= _affine(pointwise, channels, channels, 1, 1)
    flat_width = channels * encoder.subsampled(spec.features.mel_bins)
    shapes |= _affine("encoder.pre_encode.out", encoder.width, flat_width)
    layer = {name: shape for group in _layer_shapes(encoder) for name, shape in group.items()}
    for index in range(encoder.layers):
        shapes |= {f"encoder.layers.{index}.{name}": shape for name, shape in layer.items()}
    if head.kind == "ctc":
        return shapes | _affine("ctc", head.classes, encoder.width, 1)
    width, lstm = head.lstm_width, "decoder.prediction.dec_rnn.lstm"
    shapes["decoder.prediction.embed.weight"] = (head.classes, width)
    for suffix in (f"{side}_l{i}" for i in range(head.lstm_layers) for side in ("ih", "hh")):
        shapes |= {
            f"{lstm}.weight_{suffix}": (4 * width, width),
            f"{lstm}.bias_{suffix}": (4 * width,),
        }
    shapes |= _affine("joint.enc", head.joint_width, encoder.width)
    shapes |= _affine("joint.pred", head.joint_width, width)
    return shapes | _affine("joint.out", head.classes + len(head.durations), head.joint_width)
