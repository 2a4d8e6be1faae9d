"""Validates the graphs in a folder, and writes all that depends on the result."""

import gc
from collections.abc import Callable
from pathlib import Path

from pydantic import TypeAdapter

from asrport.artifacts import pages
from asrport.artifacts.manifest import file_records, files_in, write_manifest
from asrport.artifacts.parity_file import parity_file
from asrport.cache import Cache
from asrport.contract.manifest import Manifest
from asrport.contract.recipe import Recipe
from asrport.contract.report import ClipResult, Comparison
from asrport.contract.source import Reference
from asrport.errors import AudioError, HubError
from asrport.progress import Progress
from asrport.speech.clips import Clip, ClipSet, clips_key
from asrport.speech.sets import HUB_PREFIX, find_clips
from asrport.validate import fixture
from asrport.validate.gates import judge
from asrport.validate.observations import record, recorded
from asrport.validate.parity import FrontEndCheck, VariantCheck, source_decoding

_COMPARISONS = TypeAdapter(list[Comparison])
_PROBE_RATE = 16_000


def readable_clips(location: str | Path, cache: Cache, progress: Progress) -> ClipSet:
    """Decodes every clip once, so that a bad one is reported before the long work."""
    found = find_clips(location, cache.scratch)
    for clip in progress.track(found.clips, "Reading the clips", len(found.clips)):
        clip.read(_PROBE_RATE)
    return found


def chosen_clips(
    location: str | Path | None, recipe: Recipe, cache: Cache, progress: Progress
) -> ClipSet | None:
    """The user's clips, else the recipe's. None leaves the built-in ones."""
    if location is not None or recipe.clips is None:
        return None if location is None else readable_clips(location, cache, progress)
    try:
        return readable_clips(recipe.clips, cache, progress)
    except (AudioError, HubError) as error:
        if not recipe.clips.startswith(HUB_PREFIX):
            raise
        progress.note(f"{error} Going on with the built-in clips.")
        return None


class Validation:
    def __init__(
        self, folder: Path, manifest: Manifest, clip_set: ClipSet, cache: Cache, progress: Progress
    ) -> None:
        self.folder, self.manifest, self.clip_set = folder, manifest, clip_set
        self.cache, self.progress, self.interface = cache, progress, manifest.interface
        self.clips: list[Clip] = [*clip_set.clips, fixture.bundle_clip(folder)]
        self.key = [
            manifest.source.files,
            self.interface.model,
            self.interface.fixed_frames,
            self.interface.streaming,
            clips_key(self.clips),
        ]

    def _observe(self, open_reference: Callable[[], Reference]) -> Path:
        def build(folder: Path) -> None:
            with self.progress.step("Loading the source's own code"):
                reference = open_reference()
            clips = self.progress.track(self.clips, "Running the source", len(self.clips))
            record(reference, clips, self.interface, folder)
            # NeMo's models are in reference cycles, and would stay in memory beside the graphs.
            del reference
            gc.collect()

        return self.cache.folder("reference", self.key, build)

    def _compare(self, observed: Path, variant: str, reuse: bool) -> list[Comparison]:
        from_audio = variant == next(iter(self.interface.graphs))

        def compare() -> list[Comparison]:
            indices = self.progress.track(
                range(len(self.clips)), f"Validating {variant}", len(self.clips)
            )
            check = VariantCheck(self.folder, self.interface, variant, from_audio)
            return [check.compare(list(recorded(observed, index))) for index in indices]

        if not reuse:
            return compare()
        used = self.manifest.variants[variant].files
        key = [self.key, from_audio, [file for file in self.manifest.files if file.path in used]]
        folder = self.cache.folder(
            "validation",
            key,
            lambda f: (f / "clips.json").write_bytes(_COMPARISONS.dump_json(compare())),
        )
        return _COMPARISONS.validate_json((folder / "clips.json").read_bytes())

    def run(self, open_reference: Callable[[], Reference], out: Path, reuse: bool) -> Manifest:
        """Writes the results under `out`. With `reuse`, a variant's may come from the cache."""
        observed, interface, recipe = (
            self._observe(open_reference),
            self.interface,
            self.manifest.settings,
        )
        compared = {name: self._compare(observed, name, reuse) for name in interface.graphs}
        front_end, results = FrontEndCheck(self.folder, interface), []
        for index, clip in enumerate(self.clips):
            pieces = list(recorded(observed, index))
            samples = sum(len(piece.samples) for piece in pieces)
            results.append(
                ClipResult(
                    name=clip.name,
                    script=clip.script,
                    language=clip.language,
                    seconds=samples / interface.model.features.sample_rate,
                    confidence=max(piece.source.confidence for piece in pieces),
                    feature_error=max(map(front_end.error, pieces)),
                    source=source_decoding(pieces),
                    variants={name: comparisons[index] for name, comparisons in compared.items()},
                )
            )
        fixture.finish_fixture(out, interface, pieces[0], results)
        results.pop()
        reference = "NeMo" if self.manifest.source.format == "nemo" else "transformers"
        report = judge(
            results, recipe.variants, self.clip_set, recipe.languages, recipe.gates, reference
        )
        status = "failed" if report.all_failures else "passed"
        manifest = self.manifest.model_copy(update={"validation": report, "status": status})
        files = {
            pages.PLOT: pages.plot(manifest),
            pages.REPORT: pages.report_page(manifest, results),
        }
        if interface.fixed_frames and interface.model.head.kind == "ctc":
            files |= dict(parity_file(report, results, name) for name in compared)
        write_files(out, files)
        return manifest


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def seal(folder: Path, manifest: Manifest) -> Manifest:
    """Lists every file, writes the card, and last the manifest. Graphs are hashed already."""
    graphs = {path for variant in manifest.variants.values() for path in variant.files}
    records = [file for file in manifest.files if file.path in graphs]
    records += file_records(folder, (path for path in files_in(folder) if path not in graphs))
    records.sort(key=lambda file: file.path)
    write_files(folder, {pages.CARD: pages.card(manifest.model_copy(update={"files": records}))})
    manifest = manifest.model_copy(update={"files": records + file_records(folder, [pages.CARD])})
    write_manifest(folder, manifest)
    return manifest
