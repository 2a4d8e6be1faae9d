"""A recipe: everything that decides an export, as data. It is read and written as TOML."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, ValidationError

VariantName = Literal["fp32", "fp16", "q8", "q4f16", "q4"]
VARIANT_NAMES: tuple[VariantName, ...] = ("fp32", "fp16", "q8", "q4f16", "q4")
MAX_FIXED_FRAMES = 60_000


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


class Gates(Settings):
    """Word error rates are fractions. `min_snr_db` applies where words cannot be judged."""

    max_feature_error: float = 5e-4
    max_drift: dict[VariantName, NonNegativeFloat] = Field(
        default={"fp32": 0.0, "fp16": 0.01, "q8": 0.025, "q4f16": 0.03, "q4": 0.03}
    )
    max_wer_increase: NonNegativeFloat = 0.02
    min_snr_db: dict[VariantName, float] = Field(
        default={"fp32": 80.0, "fp16": 30.0, "q8": 15.0, "q4f16": 6.0, "q4": 6.0}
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
    all_variants: tuple[VariantName, ...] = VARIANT_NAMES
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


def describe_invalid(error: ValidationError) -> str:
    faults = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:5])
    return "; ".join(fault.removeprefix(": ") for fault in faults)
