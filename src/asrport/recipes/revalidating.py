"""A finished bundle, validated again."""

from pathlib import Path

from asrport.artifacts import pages
from asrport.artifacts.finishing import RESULTS, seal, write_results
from asrport.artifacts.integrity import file_faults, require_intact
from asrport.artifacts.manifest import read_manifest
from asrport.artifacts.staging import link_or_copy
from asrport.contract.manifest import Bundle
from asrport.contract.report import Report
from asrport.contract.source import Provenance
from asrport.errors import BundleError, SourceError
from asrport.recipes.resolve import recorded_recipe, resolve_recipe
from asrport.recipes.working import chosen_clips, opened_source, unless_failed, workspace
from asrport.speech.sets import built_in
from asrport.support.extras import require_extra
from asrport.support.progress import SILENT, Progress
from asrport.validate.evidence import require_failed_clips, supersedes
from asrport.validate.running import Original, validate_files


def _check_same_source(found: Provenance, recorded: Provenance) -> None:
    """By content, since a copy of an archive may go by another name."""
    hashes = set(found.files.values())
    if differing := [name for name, sha256 in recorded.files.items() if sha256 not in hashes]:
        raise SourceError(
            f"{found.name} is not this bundle's source: it has no file with the SHA256 that the "
            f"manifest records for {', '.join(differing)}."
        )


def _set_aside(report: Report) -> str:
    drifts = ", ".join(f"{name} {pages.percent(v.drift)}" for name, v in report.variants.items())
    return (
        f"No gate failed on these clips ({report.judged_words} words; drift: {drifts}). They are "
        "weaker evidence than the validation on record, so the bundle stays as it was."
    )


def validate_bundle(
    bundle: str | Path,
    *,
    clips: str | Path | None = None,
    language: str | None = None,
    source: str | Path | None = None,
    tokenizer: str | Path | None = None,
    trust_remote_code: bool = False,
    progress: Progress = SILENT,
) -> Bundle:
    """Validates a bundle again, and rewrites its card, report and status. Raises GateError.

    A failure stands until the same clips pass, and weaker evidence never replaces stronger.
    """
    folder = Path(bundle).expanduser()
    read_manifest(folder)  # so that no lock file is left beside what is not a bundle
    if folder.resolve().parent.name == "snapshots":
        raise BundleError(f"{folder} is in the Hub's cache, which must not change. Copy it first.")
    with workspace(folder) as (stage, cache):
        manifest = read_manifest(folder)
        rewritten = (*RESULTS, pages.client_path(manifest))
        kept = [file for file in manifest.files if not file.path.startswith(rewritten)]
        require_intact(folder, file_faults(folder, kept))
        if source is None and manifest.source.repo is None:
            raise SourceError(
                f"This bundle was made from a local {manifest.source.name}. Pass --source."
            )
        recipe = resolve_recipe(
            recorded_recipe(manifest), source=source, tokenizer=tokenizer, language=language
        )
        clip_set = chosen_clips(clips, recipe, cache, progress)
        clip_set = clip_set or built_in("validation", recipe.languages)
        require_failed_clips(manifest.validation, clip_set)
        with opened_source(recipe, cache, trust_remote_code) as (origin, checkpoint):
            with progress.step("Reading the source"):
                require_extra(checkpoint.reference_extra, "Validating this source")
                original = Original(checkpoint.load().open_reference, checkpoint.reader_module)
                _check_same_source(origin.provenance(checkpoint.format), manifest.source)
            outcome = validate_files(
                folder, manifest, recipe, original, clip_set, cache, progress, reuse=False
            )
        if not supersedes(outcome.report, manifest.validation):
            progress.note(_set_aside(outcome.report))
            return Bundle(folder, manifest)
        for file in kept:
            link_or_copy((folder / file.path).resolve(), stage.folder / file.path)
        manifest = seal(stage.folder, write_results(stage.folder, manifest, outcome))
        stage.commit(stage.target)
    return unless_failed(Bundle(folder, manifest))
