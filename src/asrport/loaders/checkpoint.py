"""What a loader makes of a source."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from asrport.contract.model import ModelSpec, Vocabulary
from asrport.contract.source import Reference
from asrport.contract.weights import Array
from asrport.errors import OptionError, SourceError
from asrport.loaders.tensors import CheckpointTensors, expected_shapes

Context = tuple[int, int]


@dataclass(frozen=True)
class Loaded:
    """The weights, with the source's own window [samples] and mel filters [mels, bins]."""

    tensors: CheckpointTensors
    window: Array
    mel_filters: Array
    open_reference: Callable[[], Reference]


@dataclass(frozen=True)
class Checkpoint:
    """Its settings are known and supported; `load` fetches the weights."""

    format: str
    spec: ModelSpec
    vocabulary: Vocabulary
    heads: tuple[str, ...]
    contexts: tuple[Context, ...]
    load: Callable[[], Loaded]
    # The source's own transformers files, by name, which a bundle carries unchanged.
    configs: dict[str, bytes] = field(default_factory=dict)

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, expected_shapes(self.spec).values()))


def refuse(problems: list[str]) -> None:
    if problems:
        lines = "".join(f"\n  - {problem}" for problem in problems)
        raise SourceError(f"asrport cannot export this checkpoint faithfully:{lines}")


def choose_head(heads: tuple[str, ...], wanted: str | None) -> str:
    if wanted is not None and wanted not in heads:
        raise OptionError(f"--head {wanted}: this checkpoint has only a {heads[0]} head.")
    return wanted or heads[0]


def choose_context(contexts: tuple[Context, ...], wanted: Context | None) -> Context:
    if wanted is not None and wanted not in contexts:
        trained = "  ".join(f"{left},{right}" for left, right in contexts)
        raise OptionError(f"--context {wanted[0]},{wanted[1]} was not trained. Choose: {trained}")
    return wanted or contexts[0]


def special_ids(pieces: Iterable[str], declared: Iterable[int]) -> tuple[int, ...]:
    """The declared ones, and tags such as <fa-IR>; <0xD9> is a byte of text and no tag."""
    tag = re.compile(r"<(?!0x[0-9A-F]{2}>).+>")
    return tuple(
        sorted({*declared, *(i for i, piece in enumerate(pieces) if tag.fullmatch(piece))})
    )
