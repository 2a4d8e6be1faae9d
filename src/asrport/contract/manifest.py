"""`export_manifest.json`: what a bundle holds, where it came from, and how it fared."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from asrport.contract.graph import IR_VERSION, MANIFEST_VERSION, OPSET, Interface
from asrport.contract.recipe import Recipe, Settings
from asrport.contract.report import Report
from asrport.contract.source import Provenance

Status = Literal["passed", "failed", "unvalidated"]


class FileRecord(Settings):
    path: str
    bytes: Annotated[int, Field(ge=0)]
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Quantization(Settings):
    """Of a variant's encoder. `share` is the part of its weights that has this many bits."""

    bits: int
    share: float
    block_size: int | None
    accuracy_level: int | None


class VariantRecord(Settings):
    """`fp32_scopes` are the parts of an fp16 variant that could overflow, and so stay fp32."""

    files: list[str]
    bytes: int
    min_onnxruntime: str
    decoder: Literal["fp32", "q8"] | None
    quantization: Quantization | None
    fp32_scopes: list[str]


class Manifest(Settings):
    manifest_version: int = MANIFEST_VERSION
    status: Status
    source: Provenance
    settings: Recipe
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
    folder: Path
    manifest: Manifest
