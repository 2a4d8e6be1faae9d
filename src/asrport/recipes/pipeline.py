"""An export from start to end, and a validation repeated."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Unpack

from safetensors import SafetensorError

from asrport.artifacts import pages, parity_file
from asrport.artifacts.graphs import save_graph
from asrport.artifacts.integrity import file_faults, require_intact
from asrport.artifacts.manifest import file_records, read_manifest
from asrport.artifacts.staging import failed_path, link_or_copy, require_space, staging
from asrport.artifacts.standalone import client_script
from asrport.cache import Cache, library_versions, open_cache
from asrport.contract.graph import Interface
from asrport.contract.manifest import Bundle, Manifest
from asrport.contract.recipe import Recipe
from asrport.contract.source import Provenance
from asrport.contract.variants import VARIANTS
from asrport.errors import BundleError, GateError, OptionError, SourceError
from asrport.export.front_end import front_end_skeleton
from asrport.garbage import collecting_rarely
from asrport.layouts.adapter import adapt
from asrport.layouts.catalog import layout_for
from asrport.layouts.layout import Target
from asrport.loaders.checkpoint import Checkpoint, Loaded
from asrport.loaders.nemo_reference import require_nemo
from asrport.progress import SILENT, Progress
from asrport.recipes.building import GraphWriter
from asrport.recipes.checking import Validation, chosen_clips, readable_clips, seal, write_files
from asrport.recipes.opening import open_checkpoint
from asrport.recipes.resolve import RecipeOptions, as_recorded, recipe_toml, resolve_recipe
from asrport.recipes.skeletons import Skeletons
from asrport.recipes.weights import VariantWeights
from asrport.speech.clips import ClipSet
from asrport.speech.sets import built_in
from asrport.validate import fixture

_SIDECAR_BYTES = 20 * 10**6
# The files, or the starts of their names, that each validation writes anew.
_RESULTS = (
    *(pages.CARD, pages.PLOT, pages.REPORT, parity_file.PREFIX),
    *(fixture.EXPECTED, fixture.FEATURES, fixture.MASK, fixture.ENCODED),
)


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:  # what it raises when the cache's disk is full
        raise BundleError(f"{error}. No earlier bundle was changed.") from None
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise BundleError(
            f"{error.strerror or error}{place}. No earlier bundle was changed."
        ) from None


def _gated(bundle: Bundle) -> Bundle:
    report = bundle.manifest.validation
    if report and report.all_failures:
        lines = "".join(f"\n  {failure}" for failure in report.all_failures)
        where = bundle.folder / pages.REPORT
        message = f"Validation failed:{lines}\nThe bundle is marked as failed. See {where}"
        raise GateError(message, bundle.folder)
    return bundle


def _build(
    folder: Path,
    target: Target,
    loaded: Loaded,
    skeletons: Skeletons,
    source: Provenance,
    calibration: ClipSet,
    cache: Cache,
    progress: Progress,
) -> Manifest:
    """Writes the graphs and all else that does not depend on validation."""
    spec, recipe, layout = target.spec, target.recipe, layout_for(target)
    weights = VariantWeights(spec, loaded, source.files, calibration, cache, progress)
    writer = GraphWriter(folder, target, layout, weights, skeletons, progress)
    variants, hashing = {}, []
    with ThreadPoolExecutor() as pool:  # hashes one variant while the next is written
        for name in recipe.variants:
            variants[name] = writer.write(name)
            hashing.append(pool.submit(file_records, folder, variants[name].files))
    preprocessor = layout.preprocessor(target) if layout.preprocessor else None
    if preprocessor:
        skeleton = front_end_skeleton(spec.features, loaded.window, loaded.mel_filters)
        save_graph(adapt(skeleton, preprocessor), folder / preprocessor.path, None)
    interface = Interface(
        spec,
        layout.vocabulary_path,
        target.vocabulary.special_ids,
        {name: layout.graphs(target, name) for name in variants},
        preprocessor,
        recipe.fixed_frames,
        target.streaming,
    )
    manifest = Manifest(
        status="unvalidated",
        source=source,
        settings=recipe,
        calibration=None if recipe.variants == ("fp32",) else calibration.label,
        libraries=library_versions(),
        interface=interface,
        variants=variants,
        validation=None,
        files=[record for job in hashing for record in job.result()],
    )
    client = pages.client_path(manifest)
    files = layout.sidecars(target, loaded.mel_filters, writer.data_files)
    files |= {client: client_script(client), "export/recipe.toml": recipe_toml(recipe)}
    write_files(folder, files | ({"demo.html": pages.demo(manifest)} if recipe.demo else {}))
    fixture.start_fixture(folder, interface, loaded.window, loaded.mel_filters)
    return manifest


def _require_space(checkpoint: Checkpoint, recipe: Recipe, folder: Path, cache: Cache) -> None:
    variants = [VARIANTS[name] for name in recipe.variants]
    cached = sum({v.quantizer: v.bytes_per_weight for v in variants if v.quantizer}.values())
    cached += 4 * (checkpoint.format == "nemo")  # the weights are taken out of the archive
    shares_disk = folder.stat().st_dev == cache.scratch.stat().st_dev
    written = sum(variant.bytes_per_weight for variant in variants) + cached * shares_disk
    require_space(folder, round(written * checkpoint.parameters) + _SIDECAR_BYTES)
    require_space(cache.scratch, round(cached * checkpoint.parameters))


def export_model(
    model: str | Path | Recipe,
    out: str | Path | None = None,
    *,
    clips: str | Path | None = None,
    calibration: str | Path | None = None,
    validate: bool = True,
    trust_remote_code: bool = False,
    progress: Progress = SILENT,
    **options: Unpack[RecipeOptions],
) -> Bundle:
    """Exports a recipe, a Hub id, a folder or a `.nemo` file to `out` (default: out/<name>).

    Raises GateError if validation fails; the build is then kept in `<out>.failed`.
    """
    recipe = resolve_recipe(model, **options)
    destination = Path(out).expanduser() if out else Path("out", recipe.name)
    with collecting_rarely(), _disk_errors(), staging(destination) as stage, open_cache() as cache:
        clip_set = chosen_clips(clips, recipe, cache, progress) if validate else None
        tuning = (
            readable_clips(calibration, cache, progress) if calibration else built_in("calibration")
        )
        with progress.step("Reading the source"):
            source, checkpoint = open_checkpoint(recipe, cache, trust_remote_code)
            layout_for(Target(checkpoint.spec, checkpoint.vocabulary, recipe))
            if validate and checkpoint.format == "nemo":
                require_nemo()
            _require_space(checkpoint, recipe, stage.folder, cache)
            loaded = checkpoint.load()
            loaded.tensors.check(checkpoint.spec)
        # The source is being hashed meanwhile.
        skeletons = Skeletons(checkpoint.spec, recipe.streaming, cache, progress)
        provenance = source.provenance(checkpoint.format)
        recipe = as_recorded(recipe, provenance)
        target = Target(checkpoint.spec, checkpoint.vocabulary, recipe, checkpoint.configs)
        manifest = _build(
            stage.folder, target, loaded, skeletons, provenance, tuning, cache, progress
        )
        write_files(stage.folder, {"NOTICE": pages.notice(manifest, source.notice())})
        if validate:
            clip_set = clip_set or built_in("validation", recipe.languages)
            validation = Validation(stage.folder, manifest, clip_set, cache, progress)
            manifest = validation.run(loaded.open_reference, stage.folder, reuse=True)
        manifest = seal(stage.folder, manifest)
        if manifest.status == "failed":
            destination = failed_path(stage.target)
        with progress.step("Putting the bundle in place"):
            stage.commit(destination.resolve())
    return _gated(Bundle(destination, manifest))


def _check_same_source(found: Provenance, recorded: Provenance) -> None:
    """By content, since a copy of an archive may go by another name."""
    hashes = set(found.files.values())
    if differing := [name for name, sha256 in recorded.files.items() if sha256 not in hashes]:
        raise SourceError(
            f"{found.name} is not this bundle's source: it has no file with the SHA256 that the "
            f"manifest records for {', '.join(differing)}."
        )


def validate_bundle(
    bundle: str | Path,
    *,
    clips: str | Path | None = None,
    source: str | Path | None = None,
    trust_remote_code: bool = False,
    progress: Progress = SILENT,
) -> Bundle:
    """Validates a bundle again, and rewrites its card, report and status. Raises GateError."""
    folder = Path(bundle).expanduser()
    if not folder.exists():
        raise BundleError(f"There is no folder {folder}. Only a bundle on disk can be validated.")
    read_manifest(folder)
    if folder.resolve().parent.name == "snapshots":
        raise BundleError(f"{folder} is in the Hub's cache, which must not change. Copy it first.")
    with collecting_rarely(), _disk_errors(), staging(folder) as stage, open_cache() as cache:
        manifest = read_manifest(folder)
        kept = [file for file in manifest.files if not file.path.startswith(_RESULTS)]
        require_intact(folder, file_faults(folder, kept))
        if source is None and manifest.source.repo is None:
            raise SourceError(
                f"This bundle was made from a local {manifest.source.name}. Pass --source."
            )
        recipe = resolve_recipe(manifest.settings, source=source)
        clip_set = chosen_clips(clips, manifest.settings, cache, progress)
        failed_on = manifest.validation if manifest.status == "failed" else None
        if failed_on and not failed_on.synthetic and clip_set is None:
            raise OptionError(
                "This bundle failed on supplied clips, which the built-in ones cannot overrule. "
                "Pass --clips."
            )
        with progress.step("Reading the source"):
            origin, checkpoint = open_checkpoint(recipe, cache, trust_remote_code)
            if checkpoint.format == "nemo":
                require_nemo()
            loaded = checkpoint.load()
            _check_same_source(origin.provenance(checkpoint.format), manifest.source)
        clip_set = clip_set or built_in("validation", recipe.languages)
        (stage.folder / fixture.EXPECTED).parent.mkdir()
        validation = Validation(folder, manifest, clip_set, cache, progress)
        manifest = validation.run(loaded.open_reference, stage.folder, reuse=False)
        assert manifest.validation
        if failed_on and failed_on.judged_clips and not manifest.validation.judged_clips:
            raise OptionError(
                "This bundle failed on clips whose words were judged, and the source transcribes "
                "these too badly to judge any. It stays as it was."
            )
        for file in kept:
            link_or_copy((folder / file.path).resolve(), stage.folder / file.path)
        manifest = seal(stage.folder, manifest)
        stage.commit(stage.target)
    return _gated(Bundle(folder, manifest))
