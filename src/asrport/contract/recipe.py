"""A recipe: the settings of an export, as data. It is read and written as TOML."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    ValidationError,
    model_validator,
)

from asrport.contract.variants import VARIANTS

MAX_FIXED_FRAMES = 60_000


def _known_variant(name: str) -> str:
    if name not in VARIANTS:
        raise ValueError(f"{name!r} is not one of {', '.join(VARIANTS)}")
    return name


VariantName = Annotated[str, AfterValidator(_known_variant)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class SourceRef(Settings):
    """`processor` is the repository that lends a Bark model its tokenizer and front end."""

    location: str
    revision: str | None = None
    file: str | None = None
    sha256: str | None = None
    processor: str | None = None
    processor_revision: str | None = None

    @model_validator(mode="after")
    def _hash_has_a_file(self) -> Self:
        if self.sha256 and not self.file:
            raise ValueError("sha256 needs `file`, the name of the file that must have it")
        return self


class Gates(Settings):
    """Word error rates are fractions. `min_snr_db` applies where words cannot be judged."""

    max_feature_error: float = 5e-4
    max_drift: dict[VariantName, NonNegativeFloat] = Field(
        default={name: variant.max_drift for name, variant in VARIANTS.items()}
    )
    max_wer_increase: NonNegativeFloat = 0.02
    min_snr_db: dict[VariantName, float] = Field(
        default={name: variant.min_snr_db for name, variant in VARIANTS.items()}
    )


class Recipe(Settings):
    name: Annotated[str, Field(pattern=r"^[^/\\.][^/\\]*$")]
    source: SourceRef
    description: str = ""
    languages: tuple[str, ...] = ()
    license: str | None = None
    attribution: tuple[str, ...] = ()

    head: Literal["ctc", "transducer"] | None = None
    context: tuple[int, int] | None = None
    leading_silence_seconds: Annotated[float, Field(ge=0, le=5)] = 0.0
    pad_mode: Literal["constant", "reflect"] = "constant"

    variants: Annotated[tuple[VariantName, ...], Field(min_length=1)] = ("fp32", "q8")
    all_variants: tuple[VariantName, ...] = tuple(VARIANTS)
    decoder: Literal["fp32", "q8"] | None = None

    layout: str = "native"
    graph_prefix: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] = "model"
    fixed_frames: Annotated[int, Field(ge=50, le=MAX_FIXED_FRAMES)] | None = None
    batch_size: Annotated[int, Field(ge=1, le=1024)] | None = None
    skip_padding: bool = False
    streaming: bool = False
    max_shard_bytes: Annotated[int, Field(ge=1024)] | None = None
    demo: bool = False

    clips: str | None = None
    gates: Gates = Gates()


# Where pydantic's own message speaks of Python's types.
_PLAIN_FAULTS = {
    "extra_forbidden": "there is no such setting",
    "tuple_type": "expected a list, in square brackets",
    "model_type": "expected a table, under a heading in square brackets",
}


def describe_invalid(error: ValidationError) -> str:
    faults = (
        f"{'.'.join(map(str, item['loc']))}: {_PLAIN_FAULTS.get(item['type'], item['msg'])}"
        for item in error.errors()[:5]
    )
    return "; ".join(fault.removeprefix(": ") for fault in faults)
