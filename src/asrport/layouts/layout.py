"""What a layout is, and the ports that several layouts share."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from asrport.contract.graph import F32, I64, GraphSpec, Port, StreamingSpec
from asrport.contract.model import ModelSpec, Vocabulary
from asrport.contract.recipe import Recipe
from asrport.contract.weights import Array
from asrport.heads.catalog import head_for
from asrport.heads.head import Head

# Each file's content, by its path in the bundle.
type Files = dict[str, bytes]
# In a `tokenizer.json`, this turns ▁ into a space and back.
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}


@dataclass(frozen=True)
class Target:
    """The model, and how it is to be exported."""

    spec: ModelSpec
    vocabulary: Vocabulary
    recipe: Recipe
    configs: Files = field(default_factory=dict)

    @property
    def head(self) -> Head:
        """The model's head."""
        return head_for(self.spec.head)

    @property
    def streaming(self) -> StreamingSpec | None:
        """The window of a streaming export; None for any other."""
        return StreamingSpec.of(self.spec) if self.recipe.streaming else None

    @property
    def batch(self) -> int | str:
        """The size of the batch axis, or its name if it is free."""
        return self.recipe.batch_size or "batch"

    @property
    def frames(self) -> int | str:
        """The size of the axis of feature frames, or its name if it is free."""
        fixed = self.streaming.window_frames if self.streaming else self.recipe.fixed_frames
        return fixed or "frames"

    @property
    def encoded_frames(self) -> int | str:
        """The size of the axis of encoder frames, or its name if it is free."""
        if self.streaming:
            return self.streaming.chunk_frames
        fixed = self.recipe.fixed_frames
        return self.spec.encoder.subsampled(fixed) if fixed else "encoded_frames"

    def features(self, name: str, transposed: bool = False) -> Port:
        """The port of the features, [batch, frames, mels] unless transposed."""
        return self._sequence(
            name, "features", self.frames, self.spec.features.mel_bins, transposed
        )

    def encoded(self, name: str, role: str = "encoded", transposed: bool = False) -> Port:
        """The port of the encoder's output, [batch, frames, width] unless transposed."""
        width = self.spec.head.encoded_width
        return self._sequence(name, role, self.encoded_frames, width, transposed)

    def _sequence(
        self, name: str, role: str, time: int | str, width: int, transposed: bool
    ) -> Port:
        axes = (width, time) if transposed else (time, width)
        return Port(name, role, F32, (self.batch, *axes), transposed)

    def counts(self, name: str, role: str) -> Port:
        """A port with one length for each clip, [batch]."""
        return Port(name, role, I64, (self.batch,))

    def prompts(self, name: str = "prompt_index") -> tuple[Port, ...]:
        """The port of each clip's language prompt, [batch], if the model takes one."""
        return (self.counts(name, "prompts"),) if self.spec.prompt else ()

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


@dataclass(frozen=True)
class Made:
    """What sidecars may describe: the mel filters [mels, bins], and each graph's data files."""

    mel_filters: Array
    data_files: dict[str, int]


@dataclass(frozen=True)
class PromptRepair:
    """A prompt must open with `first_id`. One that does not lacks it, or has a token too many."""

    first_id: int
    is_missing: bool


class Layout(ABC):
    """The files that one runtime expects."""

    # The sidecar that lists the tokens, and what is added to a graph's name for its weights.
    vocabulary_path: str
    data_suffix: str
    # Whether weights may be spread over several data files.
    reads_shards = False
    # Whether a graph that fits under protobuf's 2 GB holds its own weights.
    embeds_weights = False
    # Whether the runtime takes fixed numbers of frames and clips, and can run the demo page.
    is_native = False
    # Whether it needs an export made with --streaming.
    only_streams = False
    # The Hub's name for the library that loads it.
    library_name = "onnx"

    @abstractmethod
    def graphs(self, target: Target, variant: str) -> tuple[GraphSpec, ...]:
        """The paths and ports of a variant's graphs, the encoder first."""

    @abstractmethod
    def sidecars(self, target: Target, made: Made) -> Files:
        """The runtime's other files."""

    def refusals(self, target: Target) -> dict[str, bool]:
        """Each reason why the runtime could get a model wrong, and whether it applies."""
        return {}

    def metadata(self, target: Target) -> dict[str, str]:
        """What the runtime reads from the graphs' own metadata."""
        return {}

    def preprocessor(self, target: Target) -> GraphSpec | None:
        """The front-end graph, unless the runtime computes features itself."""
        return None

    def padding_frame(self, target: Target) -> Array | None:
        """What the encoder must return past a clip's end, if the runtime ignores its length."""
        return None

    def prompt_repair(self, target: Target) -> PromptRepair | None:
        """For a runtime whose own prompt opens otherwise than the source's."""
        return None

    def suited_to(self, target: Target) -> Layout:
        """This layout, or the form that it takes for some targets."""
        return self


def json_bytes(value: object, indent: int | None = 2) -> bytes:
    """A value as the content of a JSON file."""
    return (json.dumps(value, indent=indent, ensure_ascii=False) + "\n").encode()


def added_token(vocabulary: Vocabulary, index: int) -> dict[str, object]:
    """A token's entry under `added_tokens` in a `tokenizer.json`."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    is_special = index in vocabulary.special_ids
    return {"id": index, "content": vocabulary.pieces[index], **flags, "special": is_special}


def tokens_json(target: Target) -> bytes:
    """The content of `tokens.json`: the pieces by id, and which ids are special."""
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
