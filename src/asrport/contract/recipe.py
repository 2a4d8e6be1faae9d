"""A recipe: the settings of an export, as data. It is read and written as TOML."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

MAX_FIXED_FRAMES = 60_000
# A rate such as 0.025. Someone who writes 3 for 3 % must not get a gate that cannot fail.
type Fraction = Annotated[float, Field(ge=0, lt=1)]
type DecoderPrecision = Literal["fp32", "q8"]
type Decibels = Annotated[float, Field(ge=0, le=200)]


class Settings(BaseModel):
    """What a user writes. A key that is not known is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class SourceRef(Settings):
    """Where the model is, and what it must be.

    `tokenizer` serves a Lightning checkpoint, which has none. `processor` is the repository that
    lends a Bark model its tokenizer and front end.
    """

    location: str
    revision: str | None = None
    file: str | None = None
    sha256: str | None = None
    tokenizer: str | None = None
    processor: str | None = None
    processor_revision: str | None = None

    @model_validator(mode="after")
    def _hash_has_a_file(self) -> Self:
        if self.sha256 and not self.file:
            raise ValueError("sha256 needs `file`, the name of the file that must have it")
        return self


class Gates(Settings):
    """Limits in place of the defaults. Each table is keyed by variant."""

    max_feature_error: Fraction = 5e-4
    max_wer_increase: Fraction = 0.02
    max_drift: dict[str, Fraction] = {}
    min_snr_db: dict[str, Decibels] = {}
    min_clip_snr_db: dict[str, Decibels] = {}
    max_lost_frames: dict[str, Fraction] = {}


class Recipe(Settings):
    """What to export, and how. docs/recipes.md describes each key."""

    name: Annotated[str, Field(pattern=r"^[^/\\.][^/\\]*$")]
    source: SourceRef
    description: str = ""
    languages: tuple[str, ...] = ()
    license: str | None = None
    attribution: tuple[str, ...] = ()
    base_model: str | None = None
    tags: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()

    head: str | None = None
    context: Annotated[tuple[int, ...], Field(min_length=2, max_length=3)] | None = None
    leading_silence_seconds: Annotated[float, Field(ge=0, le=5)] = 0.0
    pad_mode: Literal["constant", "reflect"] = "constant"

    variants: Annotated[tuple[str, ...], Field(min_length=1)] = ("fp32", "q8")
    all_variants: tuple[str, ...] | None = None
    decoder: DecoderPrecision | dict[str, DecoderPrecision] | None = None
    bits: Annotated[float, Field(ge=2.7, le=8)] | None = None

    layout: str = "native"
    graph_prefix: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] = "model"
    fixed_frames: Annotated[int, Field(ge=50, le=MAX_FIXED_FRAMES)] | None = None
    batch_size: Annotated[int, Field(ge=1, le=1024)] | None = None
    skip_padding: bool = False
    streaming: bool = False
    max_shard_bytes: Annotated[int, Field(ge=1024)] | None = None
    demo: bool = False

    clips: str | None = None
    language: str | None = None
    gates: Gates = Gates()

    @field_validator("decoder", mode="wrap")
    @classmethod
    def _one_message(cls, value: object, validate: Callable[[object], object]) -> object:
        """pydantic would give one for each side of the union, in Python's terms."""
        try:
            return validate(value)
        except ValidationError:
            raise ValueError("expected fp32 or q8, or a table of those by variant") from None

    def decoder_in(self, variant: str) -> DecoderPrecision:
        """The decoder of a quantized variant: `decoder` is one for all, or a table by variant."""
        chosen = self.decoder.get(variant) if isinstance(self.decoder, dict) else self.decoder
        return chosen or "q8"


# Where pydantic's own message speaks of Python's types.
_PLAIN_FAULTS = {
    "extra_forbidden": "there is no such setting",
    "tuple_type": "expected a list, in square brackets",
    "less_than": "expected a fraction below 1, such as 0.03 for 3 %",
    "model_type": "expected a table, under a heading in square brackets",
}


def describe_invalid(error: ValidationError) -> str:
    """The first few faults on one line, each after the key that has it."""
    faults = []
    for item in error.errors()[:5]:
        message = _PLAIN_FAULTS.get(item["type"], item["msg"].removeprefix("Value error, "))
        faults.append(f"{'.'.join(map(str, item['loc']))}: {message}".removeprefix(": "))
    return "; ".join(faults)
