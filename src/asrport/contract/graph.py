"""What a bundle's graphs take and give. One declaration drives export, client and card."""

from dataclasses import dataclass, fields
from typing import Any, Self

from asrport.contract.model import (
    EncoderSpec,
    FeatureSpec,
    HeadSpec,
    ModelSpec,
    PromptSpec,
    TextDecoderSpec,
)

F32, I32, I64 = "float32", "int32", "int64"
MEL_FILTERS_PATH = "fixture/mel_filters.npy"
WINDOW_PATH = "fixture/window.npy"
# The lowest IR version that goes with this opset: an older onnxruntime refuses a later one.
OPSET, IR_VERSION = 18, 8
# Encoder frames at the start of a streaming window that only give the subsampling its context.
LEAD_FRAMES = 2


def _from_known_keys[Data](kind: type[Data], data: dict[str, Any]) -> Data:
    """Builds a dataclass, passing over keys that a later release has added."""
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: value for key, value in data.items() if key in known})


@dataclass(frozen=True)
class Port:
    """A graph input or output.

    `role` says what it carries, whatever a layout names it. Roles are channels-last;
    `transposed` marks a port whose last two axes are the other way round. A role that
    starts with `wide_` may have zeros after its channels.
    """

    name: str
    role: str
    dtype: str
    shape: tuple[int | str, ...]
    transposed: bool = False


@dataclass(frozen=True)
class GraphSpec:
    """One ONNX file.

    `role` is encoder, preprocessor, decoder_joint, decoder, joiner, or token_decoder for an
    attention decoder that takes even its prompt a token at a time.
    """

    role: str
    path: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Reads it from a manifest."""
        inputs, outputs = (
            tuple(_from_known_keys(Port, port) for port in data[side])
            for side in ("inputs", "outputs")
        )
        return cls(data["role"], data["path"], inputs, outputs)


@dataclass(frozen=True)
class StreamingSpec:
    """How a streaming encoder is fed.

    Window n covers feature frames from n * shift - lead; those before 0 are padding.
    """

    window_frames: int
    shift_frames: int
    lead_frames: int
    chunk_frames: int
    latency_seconds: float

    @classmethod
    def of(cls, model: ModelSpec) -> Self:
        """The window that gives one chunk of the model's attention context."""
        chunk, factor = model.encoder.context[1] + 1, model.encoder.subsampling_factor
        window = (chunk + LEAD_FRAMES - 1) * factor + 1
        latency = round(chunk * model.frame_seconds, 6)
        return cls(window, chunk * factor, LEAD_FRAMES * factor, chunk, latency)


@dataclass(frozen=True)
class Interface:
    """All that a client needs to run a bundle. `graphs` is keyed by variant."""

    model: ModelSpec
    vocabulary_path: str
    special_ids: tuple[int, ...]
    graphs: dict[str, tuple[GraphSpec, ...]]
    # For "cpu" and for "gpu", the variants from best to worst.
    preference: dict[str, tuple[str, ...]]
    preprocessor: GraphSpec | None = None
    fixed_frames: int | None = None
    streaming: StreamingSpec | None = None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Reads it from a manifest."""
        model, text = data["model"], data["model"]["head"].get("text_decoder")
        head = model["head"] | {"text_decoder": text and _from_known_keys(TextDecoderSpec, text)}
        return cls(
            ModelSpec(
                _from_known_keys(FeatureSpec, model["features"]),
                _from_known_keys(EncoderSpec, model["encoder"]),
                _from_known_keys(HeadSpec, head),
                _from_known_keys(PromptSpec, model["prompt"]) if model.get("prompt") else None,
            ),
            data["vocabulary_path"],
            tuple(data["special_ids"]),
            {name: tuple(map(GraphSpec.from_json, g)) for name, g in data["graphs"].items()},
            {device: tuple(names) for device, names in data["preference"].items()},
            data["preprocessor"] and GraphSpec.from_json(data["preprocessor"]),
            data["fixed_frames"],
            data["streaming"] and _from_known_keys(StreamingSpec, data["streaming"]),
        )
