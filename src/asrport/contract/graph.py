"""What a bundle's graphs take and give. One declaration drives export, client and card."""

from dataclasses import dataclass
from typing import Any, Self

from asrport.contract.model import EncoderSpec, FeatureSpec, HeadSpec, ModelSpec

MANIFEST_NAME = "export_manifest.json"
MANIFEST_VERSION = 1
MEL_FILTERS_PATH = "fixture/mel_filters.npy"
WINDOW_PATH = "fixture/window.npy"
OPSET, IR_VERSION = 18, 10
# Encoder frames at the start of a streaming window that only give the subsampling its context.
LEAD_FRAMES = 2


@dataclass(frozen=True)
class Port:
    """A graph input or output.

    `role` says what it carries, whatever a layout names it. Roles are channels-last;
    `transposed` marks a port whose last two axes are the other way round.
    """

    name: str
    role: str
    dtype: str
    shape: tuple[int | str, ...]
    transposed: bool = False


@dataclass(frozen=True)
class GraphSpec:
    """`role` is encoder, decoder_joint, decoder, joiner or preprocessor."""

    role: str
    path: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        inputs, outputs = (tuple(Port(**p) for p in data[side]) for side in ("inputs", "outputs"))
        return cls(data["role"], data["path"], inputs, outputs)


@dataclass(frozen=True)
class StreamingSpec:
    """Window n covers feature frames from n * shift - lead; those before 0 are padding."""

    window_frames: int
    shift_frames: int
    lead_frames: int
    chunk_frames: int
    latency_seconds: float

    @classmethod
    def of(cls, model: ModelSpec) -> Self:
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
    preprocessor: GraphSpec | None = None
    fixed_frames: int | None = None
    streaming: StreamingSpec | None = None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        model = data["model"]
        return cls(
            ModelSpec(
                FeatureSpec(**model["features"]),
                EncoderSpec(**model["encoder"]),
                HeadSpec(**model["head"]),
            ),
            data["vocabulary_path"],
            tuple(data["special_ids"]),
            {name: tuple(map(GraphSpec.from_json, g)) for name, g in data["graphs"].items()},
            data["preprocessor"] and GraphSpec.from_json(data["preprocessor"]),
            data["fixed_frames"],
            data["streaming"] and StreamingSpec(**data["streaming"]),
        )
