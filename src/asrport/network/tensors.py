"""A checkpoint's tensors, read one at a time and checked against its settings."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from asrport.contract.model import EncoderSpec, ModelSpec
from asrport.contract.weights import Shapes, affine_shapes
from asrport.errors import SourceError

if TYPE_CHECKING:
    from torch import Tensor

# Parameters of the modules that are written for export, by name.
type Folded = dict[str, Tensor]


@dataclass(frozen=True)
class CheckpointTensors:
    """A checkpoint's tensors, fetched one at a time.

    Names are NeMo's, with `ctc` and `joint.out` for the output layers, whose names vary.
    """

    shapes: Shapes
    fetch: Callable[[str], Tensor]

    def read(self, name: str) -> Tensor:
        """One tensor in float32, which must be finite."""
        tensor = self.fetch(name).detach().float()
        if not tensor.sum().isfinite():
            raise SourceError(f"The checkpoint's tensor {name} holds NaN or infinity.")
        return tensor

    def check(self, expected: Shapes) -> None:
        """Refuses a missing, unused or misshapen tensor: each would change the function."""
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
    """A name after each regular expression has been replaced in turn."""
    for pattern, replacement in replacements.items():
        name = re.sub(pattern, replacement, name)
    return name


def subsampling_names(spec: EncoderSpec) -> list[tuple[str, str | None]]:
    """Each stage's strided convolution, and the pointwise one after it if there is one."""
    name = "encoder.pre_encode.conv.{}".format
    if spec.subsampling == "striding":
        return [(name(2 * stage), None) for stage in range(spec.stages)]
    return [(name(0), None), *((name(3 * s - 1), name(3 * s)) for s in range(1, spec.stages))]


def _layer_shapes(spec: EncoderSpec) -> Iterator[Shapes]:
    width, wide = spec.width, spec.feed_forward_width
    for name in ("feed_forward1", "self_att", "conv", "feed_forward2", "out"):
        yield affine_shapes(f"norm_{name}", width)
    for name in ("feed_forward1", "feed_forward2"):
        yield affine_shapes(f"{name}.linear1", wide, width, bias=spec.linear_bias)
        yield affine_shapes(f"{name}.linear2", width, wide, bias=spec.linear_bias)
    for name in ("q", "k", "v", "out"):
        yield affine_shapes(f"self_attn.linear_{name}", width, width, bias=spec.linear_bias)
    yield affine_shapes("self_attn.linear_pos", width, width, bias=False)
    yield {f"self_attn.pos_bias_{name}": (spec.heads, width // spec.heads) for name in "uv"}
    yield affine_shapes("conv.pointwise_conv1", 2 * width, width, 1, bias=spec.conv_bias)
    yield affine_shapes("conv.depthwise_conv", width, 1, spec.conv_kernel, bias=spec.conv_bias)
    yield affine_shapes("conv.pointwise_conv2", width, width, 1, bias=spec.conv_bias)
    yield affine_shapes("conv.batch_norm", width)
    if spec.conv_norm == "batch_norm":
        yield {f"conv.batch_norm.running_{name}": (width,) for name in ("mean", "var")}


def encoder_shapes(spec: ModelSpec) -> Shapes:
    """The encoder's tensors, as a checkpoint with these settings must have them."""
    encoder, channels = spec.encoder, spec.encoder.subsampling_channels
    shapes: Shapes = {}
    for stage, (strided, pointwise) in enumerate(subsampling_names(encoder)):
        shapes |= affine_shapes(strided, channels, 1 if pointwise or stage == 0 else channels, 3, 3)
        if pointwise:
            shapes |= affine_shapes(pointwise, channels, channels, 1, 1)
    flat_width = channels * encoder.subsampled(spec.features.mel_bins)
    shapes |= affine_shapes("encoder.pre_encode.out", encoder.width, flat_width)
    if prompt := spec.prompt:
        shapes |= affine_shapes(
            "prompt_kernel.0", prompt.hidden_width, encoder.width + prompt.count
        )
        shapes |= affine_shapes("prompt_kernel.2", encoder.width, prompt.hidden_width)
    layer = {name: shape for group in _layer_shapes(encoder) for name, shape in group.items()}
    for index in range(encoder.layers):
        shapes |= {f"encoder.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


class Reader:
    """Reads the checkpoint's tensors whose names start with `prefix`, in float32."""

    def __init__(self, source: CheckpointTensors, prefix: str = "") -> None:
        self.source, self.prefix = source, prefix

    def __call__(self, name: str) -> Tensor:
        return self.source.read(self.prefix + name)

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        """A layer's weight and bias; the bias is zero in a model built without."""
        weight = self(f"{name}.weight")
        has_bias = f"{self.prefix}{name}.bias" in self.source.shapes
        return weight, self(f"{name}.bias") if has_bias else weight.new_zeros(len(weight))

    def copy(self, name: str, target: str) -> Folded:
        """A layer's weight and bias as they are, under the name `target`."""
        weight, bias = self.pair(name)
        return {f"{target}.weight": weight, f"{target}.bias": bias}

    def project(self, name: str, target: str, scale: float = 1.0) -> Folded:
        """A linear layer as the `Projection` called `target`."""
        return as_projection(target, *self.pair(name), scale)


def as_projection(name: str, weight: Tensor, bias: Tensor, scale: float = 1.0) -> Folded:
    """A `Projection`'s parameters from torch's weight [out, in, ...] and bias, times `scale`."""
    matrix = weight.flatten(1).T
    return {
        f"{name}.weight": matrix if scale == 1 else matrix * scale,
        f"{name}.bias": bias * scale,
    }
