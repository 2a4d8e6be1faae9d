"""An export, from start to end."""

from collections.abc import Collection
from pathlib import Path
from typing import Unpack

from asrport.artifacts.assembling import Assembly
from asrport.artifacts.finishing import seal, write_results
from asrport.artifacts.keeping import Kept, keep_variants
from asrport.artifacts.staging import failed_path, require_space
from asrport.client.features import FrontEnd
from asrport.contract.manifest import Bundle, Manifest
from asrport.contract.recipe import Recipe
from asrport.export.calibration import Calibration
from asrport.export.folding import FoldedWeights
from asrport.export.front_end import save_front_end
from asrport.export.graphs import GraphWriter, derive_variant
from asrport.export.quantizing import keeps_its_levels
from asrport.export.skeletons import trace_skeletons
from asrport.layouts.catalog import layout_for
from asrport.layouts.layout import Target
from asrport.loaders.checkpoint import Checkpoint
from asrport.recipes.resolve import RecipeOptions, as_recorded, resolve_recipe, with_variants
from asrport.recipes.working import chosen_clips, opened_source, unless_failed, workspace
from asrport.speech.sets import built_in, readable_clips
from asrport.support.extras import require_extra
from asrport.support.fingerprints import code_sha256
from asrport.support.progress import SILENT, Progress
from asrport.validate.running import Original, validate_files
from asrport.variants.catalog import VARIANTS

_SIDECAR_BYTES = 20 * 10**6
_COVARIANCE_BYTES_PER_WEIGHT = 1.6


def _require_space(checkpoint: Checkpoint, recipe: Recipe, folder: Path, scratch: Path) -> None:
    variants = [VARIANTS[name] for name in recipe.variants]
    cached = sum({v.quantizer: v.bytes_per_weight for v in variants if v.quantizer}.values())
    cached += _COVARIANCE_BYTES_PER_WEIGHT * any(v.quantizer for v in variants)
    cached += checkpoint.unpacked_bytes_per_weight
    written = sum(variant.bytes_per_weight for variant in variants)
    if folder.stat().st_dev == scratch.stat().st_dev:
        written += cached
    require_space(folder, round(written * checkpoint.parameters) + _SIDECAR_BYTES)
    require_space(scratch, round(cached * checkpoint.parameters))


def _short_of_bits(manifest: Manifest, built: Collection[str]) -> tuple[str, list[str]] | None:
    """A variant and its failures, if it alone failed and more bits can mend it."""
    report = manifest.validation
    if report and len(report.all_failures) == 1:
        for name in built:
            if VARIANTS[name].finer_bits and (failures := report.variants[name].failures):
                return name, failures
    return None


def export_model(
    model: str | Path | Recipe,
    out: str | Path | None = None,
    *,
    clips: str | Path | None = None,
    calibration: str | Path | None = None,
    validate: bool = True,
    replace: bool = False,
    trust_remote_code: bool = False,
    progress: Progress = SILENT,
    **options: Unpack[RecipeOptions],
) -> Bundle:
    """Exports a recipe, a Hub id, a folder or a NeMo file to `out` (default: out/<name>).

    Variants that `out` already has are kept, unless `replace` is set. Raises GateError if
    validation fails; the build is then kept in `<out>.failed`.
    """
    recipe = resolve_recipe(model, **options)
    destination = Path(out).expanduser() if out else Path("out", recipe.name)
    with workspace(destination) as (stage, cache):
        folder = stage.folder
        clip_set = chosen_clips(clips, recipe, cache, progress) if validate else None
        speech = built_in("calibration")
        if calibration:
            speech = readable_clips(calibration, cache.scratch, progress)

        with opened_source(recipe, cache, trust_remote_code) as (source, checkpoint):
            # Load. All that can be refused is refused here, before the long work.
            spec = checkpoint.spec
            with progress.step("Reading the source"):
                layout = layout_for(Target(spec, checkpoint.vocabulary, recipe))
                if validate:
                    require_extra(checkpoint.reference_extra, "Validating this source")
                _require_space(checkpoint, recipe, folder, cache.scratch)
                loaded = checkpoint.load()
                loaded.tensors.check(checkpoint.shapes)

            # Trace. The source is being hashed meanwhile.
            skeletons = trace_skeletons(spec, recipe.streaming, cache, progress)
            provenance = source.provenance(checkpoint.format)
            kept = Kept() if replace else keep_variants(stage.target, folder, recipe, provenance)
            new_variants = recipe.variants
            recipe = as_recorded(with_variants(recipe, kept.variants), provenance)

            # Calibrate, as far as the variants turn out to need it.
            origin = [provenance.files, code_sha256([checkpoint.reader_module])]
            weights = FoldedWeights(spec, loaded.tensors, origin)
            front_end = FrontEnd(spec.features, loaded.window, loaded.mel_filters)
            calibrated = Calibration(weights, front_end, speech, cache, progress)

            def build(recipe: Recipe, names: Collection[str], kept: Kept) -> Manifest:
                """Derives and writes the named variants, and validates all as they lie on disk."""
                target = Target(spec, checkpoint.vocabulary, recipe, checkpoint.configs)
                writer = GraphWriter(folder, target, layout, skeletons, weights)
                assembly = Assembly(folder, target, layout, kept)
                for name in names:
                    derived = derive_variant(name, target, calibrated)
                    with progress.step(f"Writing {name}"):
                        assembly.add(name, writer.write(derived))
                if preprocessor := layout.preprocessor(target):
                    save_front_end(front_end, preprocessor, folder)
                manifest = assembly.finish(
                    provenance, source.notice(), speech.label, loaded.window, loaded.mel_filters
                )
                if not validate:
                    return manifest
                heard = clip_set or built_in("validation", recipe.languages)
                original = Original(loaded.open_reference, checkpoint.reader_module)
                outcome = validate_files(
                    folder, manifest, recipe, original, heard, cache, progress, reuse=True
                )
                return write_results(folder, manifest, outcome)

            manifest = build(recipe, new_variants, kept)
            short = None if recipe.bits else _short_of_bits(manifest, new_variants)
            if short and not keeps_its_levels(weights):
                # The gates stay, and the file grows.
                name, failures = short
                finer = recipe.model_copy(update={"bits": VARIANTS[name].finer_bits})
                progress.note(
                    f"{name}: {'; '.join(failures)}. Building it again with --bits {finer.bits}."
                )
                for path in manifest.variants[name].files:
                    (folder / path).unlink()
                manifest = build(finer, [name], Kept.all_but([name], manifest))

        # Write the manifest, and put the bundle in place.
        manifest = seal(folder, manifest)
        if manifest.status == "failed":
            destination = failed_path(stage.target)
        with progress.step("Putting the bundle in place"):
            stage.commit(destination.resolve())
        return unless_failed(Bundle(destination, manifest))
