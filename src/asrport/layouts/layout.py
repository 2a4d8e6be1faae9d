"""What a layout is, and the ports that several layouts share."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from asrport.contract.graph import GraphSpec, Port, StreamingSpec
from asrport.contract.model import ModelSpec, Vocabulary
from asrport.contract.recipe import Recipe
from asrport.contract.weights import Array

F32, I32, I64 = "float32", "int32", "int64"
Files = dict[str, bytes]


@dataclass(frozen=True)
class Target:
    """The model, and how it is to be exported."""

    spec: ModelSpec
    vocabulary: Vocabulary
    recipe: Recipe
    configs: Files = field(default_factory=dict)

    @property
    def streaming(self) -> StreamingSpec | None:
        return StreamingSpec.of(self.spec) if self.recipe.streaming else None

    @property
    def batch(self) -> int | str:
        return self.recipe.batch_size or "batch"

    @property
    def frames(self) -> int | str:
        fixed = self.streaming.window_frames if self.streaming else self.recipe.fixed_frames
        return fixed or "frames"

    @property
    def encoded_frames(self) -> int | str:
        if self.streaming:
            return self.streaming.chunk_frames
        fixed = self.recipe.fixed_frames
        return self.spec.encoder.subsampled(fixed) if fixed else "encoded_frames"

    def features(self, name: str, transposed: bool = False) -> Port:
        return self._sequence(
            name, "features", self.frames, self.spec.features.mel_bins, transposed
        )

    def encoded(self, name: str, role: str = "encoded", transposed: bool = False) -> Port:
        width = self.spec.head.encoded_width
        return self._sequence(name, role, self.encoded_frames, width, transposed)

    def _sequence(
        self, name: str, role: str, time: int | str, width: int, transposed: bool
    ) -> Port:
        axes = (width, time) if transposed else (time, width)
        return Port(name, role, F32, (self.batch, *axes), transposed)

    def counts(self, name: str, role: str) -> Port:
        return Port(name, role, I64, (self.batch,))

    def caches(self, prefix: str = "") -> tuple[Port, ...]:
        """A streaming encoder's state, named after its roles."""
        if not self.streaming:
            return ()
        encoder = self.spec.encoder
        shapes: dict[str, tuple[int, ...]] = {
            "attention_cache": (encoder.layers, encoder.context[0], 2 * encoder.width),
            "conv_cache": (encoder.layers, encoder.conv_left, encoder.width),
            "cache_lengths": (),
        }
        return tuple(
            Port(prefix + role, prefix + role, F32 if shape else I64, (self.batch, *shape))
            for role, shape in shapes.items()
        )

    def states(self, hidden: str, cell: str, prefix: str = "") -> tuple[Port, Port]:
        shape = (self.spec.head.lstm_layers, "batch", self.spec.head.lstm_width)
        return Port(hidden, f"{prefix}hidden", F32, shape), Port(cell, f"{prefix}cell", F32, shape)


@dataclass(frozen=True)
class Layout:
    """`sidecars` gets the mel filters, and how many data files each graph has, by its path.

    `refusals` maps each reason for refusing a target to whether it applies.
    """

    graphs: Callable[[Target, str], tuple[GraphSpec, ...]]
    sidecars: Callable[[Target, Array, dict[str, int]], Files]
    refusals: Callable[[Target], dict[str, bool]]
    vocabulary_path: str
    data_suffix: str
    reads_shards: bool
    # Whether a graph that fits under protobuf's 2 GB holds its own weights.
    embeds_weights: bool = False
    # The Hub's name for the library that loads it.
    library_name: str = "onnx"
    metadata: Callable[[Target], dict[str, str]] | None = None
    preprocessor: Callable[[Target], GraphSpec] | None = None


def json_bytes(value: object, indent: int | None = 2) -> bytes:
    return (json.dumps(value, indent=indent, ensure_ascii=False) + "\n").encode()


def tokens_json(target: Target) -> bytes:
    vocabulary = target.vocabulary
    return json_bytes(
        {
            "tokens": vocabulary.pieces,
            "blank_id": target.spec.head.blank_id,
            "unk_id": vocabulary.unknown_id,
            "special_ids": vocabulary.special_ids,
        }
    )


def front_end_graph(target: Target, path: str, features: Port, valid: Port) -> GraphSpec:
    """Takes padded waveforms; gives the two ports, with the batch and the length left free."""
    mel_bins = target.spec.features.mel_bins
    axes = (mel_bins, "frames") if features.transposed else ("frames", mel_bins)
    return GraphSpec(
        "preprocessor",
        path,
        (
            Port("waveforms", "waveforms", F32, ("batch", "samples")),
            Port("waveform_lengths", "waveform_lengths", I64, ("batch",)),
        ),
        (
            Port(features.name, "features", F32, ("batch", *axes), features.transposed),
            Port(valid.name, valid.role, I64, ("batch", "frames")[: len(valid.shape)]),
        ),
    )
