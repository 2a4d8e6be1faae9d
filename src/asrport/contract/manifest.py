"""`export_manifest.json`: what a bundle holds, where it came from, and how it fared."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from asrport.contract.graph import IR_VERSION, OPSET, Interface
from asrport.contract.report import Record, Report
from asrport.contract.source import Provenance
from asrport.contract.versions import MANIFEST_VERSION

type Status = Literal["passed", "inconclusive", "failed", "unvalidated"]


class FileRecord(Record):
    """One file, by its path within the bundle."""

    path: str
    bytes: Annotated[int, Field(ge=0)]
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Quantization(Record):
    """How a variant's encoder is quantized.

    `dropped` is the part of the source's weights that is left out with dead neurons. `share` is
    the part of the rest that is quantized, and `bits` is their mean size.
    """

    bits: int | float
    share: float
    block_size: int | None
    accuracy_level: int | None
    dropped: float = 0.0


class VariantRecord(Record):
    """A variant's graph and weight files. `fp32_scopes` could overflow in fp16, so stay fp32."""

    description: str
    advice: str
    files: list[str]
    bytes: int
    min_onnxruntime: str
    decoder: str | None
    quantization: Quantization | None
    fp32_scopes: list[str]


class RecordedSettings(Record):
    """The export's recipe. Only what a reader uses is typed; the rest is carried as it is."""

    model_config = ConfigDict(extra="allow")

    name: str
    layout: str
    description: str = ""
    languages: tuple[str, ...] = ()
    license: str | None = None
    attribution: tuple[str, ...] = ()
    base_model: str | None = None
    tags: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    demo: bool = False


class Manifest(Record):
    """The whole file. `manifest_version` is that of the file that was read."""

    manifest_version: int | float = MANIFEST_VERSION
    status: Status
    source: Provenance
    settings: RecordedSettings
    calibration: str | None
    libraries: dict[str, str]
    opset: int = OPSET
    ir_version: int = IR_VERSION
    interface: Interface
    variants: dict[str, VariantRecord]
    validation: Report | None
    files: list[FileRecord]


@dataclass(frozen=True)
class Bundle:
    """A bundle on disk."""

    folder: Path
    manifest: Manifest
