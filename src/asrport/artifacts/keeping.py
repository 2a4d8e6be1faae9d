"""Keeps the variants that a bundle already has, when it is exported again with others."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from asrport.artifacts.integrity import file_faults, require_intact
from asrport.artifacts.manifest import read_manifest
from asrport.artifacts.staging import link_or_copy
from asrport.contract.manifest import FileRecord, Manifest, VariantRecord
from asrport.contract.recipe import Recipe
from asrport.contract.source import Provenance
from asrport.contract.versions import MANIFEST_NAME
from asrport.errors import OptionError

# The recipe's keys that shape a graph, its name or its files.
_GRAPH_SETTINGS = (
    *("head", "context", "leading_silence_seconds", "pad_mode", "layout"),
    *("graph_prefix", "fixed_frames", "batch_size", "skip_padding", "streaming", "max_shard_bytes"),
)


@dataclass(frozen=True)
class Kept:
    """Variants that are carried over, their files, and what they were calibrated on."""

    variants: dict[str, VariantRecord] = field(default_factory=dict)
    files: Sequence[FileRecord] = ()
    calibration: str | None = None

    @classmethod
    def all_but(cls, names: Collection[str], manifest: Manifest) -> Self:
        """A manifest's other variants."""
        variants = {name: v for name, v in manifest.variants.items() if name not in names}
        paths = {path for variant in variants.values() for path in variant.files}
        files = [file for file in manifest.files if file.path in paths]
        return cls(variants, files, manifest.calibration)


def keep_variants(old: Path, new: Path, recipe: Recipe, source: Provenance) -> Kept:
    """Links into `new` each variant of the bundle at `old` that the recipe does not ask for.

    Raises OptionError if they cannot stand beside the recipe's, since they would be lost.
    """
    if not (old / MANIFEST_NAME).exists():
        return Kept()
    manifest = read_manifest(old)
    kept = Kept.all_but(recipe.variants, manifest)
    if not kept.variants:
        return Kept()
    before, now = manifest.settings.model_dump(mode="json"), recipe.model_dump(mode="json")
    differing = [key for key in _GRAPH_SETTINGS if before.get(key) != now[key]]
    if any(
        variant.quantization and variant.decoder not in (None, recipe.decoder_in(name))
        for name, variant in kept.variants.items()
    ):
        differing.append("decoder")
    if set(manifest.source.files.values()) != set(source.files.values()):
        differing.insert(0, "source")
    if differing:
        raise OptionError(
            f"{old} holds {', '.join(kept.variants)}, made with another {' and '.join(differing)}, "
            "which this export would delete. Choose another --out, or pass --replace."
        )
    require_intact(old, file_faults(old, kept.files))
    for file in kept.files:
        link_or_copy((old / file.path).resolve(), new / file.path)
    return kept
