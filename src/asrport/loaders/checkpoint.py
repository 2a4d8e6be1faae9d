"""What a source format is, and what it makes of a source."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from asrport.contract.model import ENDINGS, HeadSpec, ModelSpec, PromptSpec, Vocabulary
from asrport.contract.recipe import Recipe
from asrport.contract.source import Reference
from asrport.contract.weights import Array, Shapes
from asrport.errors import OptionError, SourceError
from asrport.heads.catalog import head_for
from asrport.loaders.source import Source
from asrport.network.tensors import CheckpointTensors, encoder_shapes
from asrport.support.cache import Cache

# How many encoder frames attention sees to the left and to the right; -1 is unlimited.
# For buffered streaming, the size of a chunk stands between the two.
type Context = tuple[int, ...]


@dataclass(frozen=True)
class Request:
    """What is wanted of a source. `trusted` says whether its own code may be run."""

    recipe: Recipe
    cache: Cache
    trusted: bool


@dataclass(frozen=True)
class Loaded:
    """The weights, with the source's own window [samples] and mel filters [mels, bins]."""

    tensors: CheckpointTensors
    window: Array
    mel_filters: Array
    open_reference: Callable[[], Reference]


@dataclass(frozen=True)
class Checkpoint:
    """A model whose settings are known and supported. `load` fetches its weights."""

    format: str
    spec: ModelSpec
    vocabulary: Vocabulary
    # What `--head` and `--context` may be.
    heads: tuple[str, ...]
    contexts: tuple[Context, ...]
    load: Callable[[], Loaded]
    # The source's own transformers files, by name, which a bundle carries unchanged.
    configs: dict[str, bytes] = field(default_factory=dict)
    # The extra that the reference needs, and the scratch space that `load` does.
    reference_extra: str = "export"
    unpacked_bytes_per_weight: float = 0.0
    # The format's module: cached steps depend on its code.
    reader_module: str = ""

    @property
    def shapes(self) -> Shapes:
        """Every tensor that a model with these settings has."""
        head_shapes = head_for(self.spec.head).tensor_shapes(self.spec.encoder.width)
        return encoder_shapes(self.spec) | head_shapes

    @property
    def parameters(self) -> int:
        """How many weights it has."""
        return sum(map(math.prod, self.shapes.values()))


class SourceFormat(ABC):
    """One way in which models are saved. `expects` names its files, for messages."""

    expects: str

    @abstractmethod
    def recognizes(self, source: Source, recipe: Recipe) -> bool:
        """Whether the source has this format's files."""

    @abstractmethod
    def read(self, source: Source, request: Request) -> Checkpoint:
        """Reads the settings. Raises SourceError, listing each one that is not supported."""


def refuse(problems: list[str]) -> None:
    """Raises one SourceError that lists all the problems, if there are any."""
    if problems:
        lines = "".join(f"\n  - {problem}" for problem in problems)
        raise SourceError(f"asrport cannot export this checkpoint faithfully:{lines}")


def choose_head(heads: tuple[str, ...], wanted: str | None) -> str:
    """The head that was asked for, or else the checkpoint's first."""
    if wanted is not None and wanted not in heads:
        raise OptionError(
            f"--head {wanted}: this checkpoint has only a {' and a '.join(heads)} head."
        )
    return wanted or heads[0]


def choose_context(contexts: tuple[Context, ...], wanted: Context | None) -> Context:
    """The attention context that was asked for, or else the first that was trained."""
    if wanted is not None and wanted not in contexts:
        trained = "  ".join(",".join(map(str, sizes)) for sizes in contexts)
        raise OptionError(
            f"--context {','.join(map(str, wanted))} was not trained. Choose: {trained}"
        )
    return wanted or contexts[0]


def special_ids(pieces: Iterable[str], declared: Iterable[int]) -> tuple[int, ...]:
    """The declared ones, and tags such as <fa-IR>; <0xD9> is a byte of text and no tag."""
    tag = re.compile(r"<(?!0x[0-9A-F]{2}>).+>")
    return tuple(
        sorted({*declared, *(i for i, piece in enumerate(pieces) if tag.fullmatch(piece))})
    )


def with_endings(head: HeadSpec, vocabulary: Vocabulary) -> HeadSpec:
    """The head, knowing which of its tokens end an utterance."""
    ids = (index for index, piece in enumerate(vocabulary.pieces) if piece in ENDINGS)
    return replace(head, ending_ids=tuple(ids))


def prompt_spec(
    count: int, hidden_width: int, languages: object, problems: list[str]
) -> PromptSpec:
    """From a source's table of languages. The default is automatic detection, if it has that."""
    table = dict(languages) if isinstance(languages, dict) else {}
    if not table or not all(type(n) is int and 0 <= n < count for n in table.values()):
        problems.append(f"its prompt_dictionary must give each language a prompt below {count}")
    names = {str(name): index for name, index in table.items()}
    default = "auto" if "auto" in names else next(iter(names), "")
    return PromptSpec(names, default, count, hidden_width)
