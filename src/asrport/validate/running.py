"""One validation: the source and each variant are run on the clips, and the results judged."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from asrport.contract.manifest import Manifest
from asrport.contract.recipe import Recipe
from asrport.contract.report import ClipResult, Report
from asrport.contract.source import Reference
from asrport.speech.clips import ClipSet
from asrport.support.cache import Cache
from asrport.support.progress import Progress
from asrport.validate import fixture
from asrport.validate.judging import judge
from asrport.validate.observations import Piece, observe_source
from asrport.validate.parity import FrontEndCheck, compare_variant, setting_faults, source_decoding


@dataclass(frozen=True)
class Original:
    """The source that a bundle is held to. `reader_module` is the code that opens it."""

    open_reference: Callable[[], Reference]
    reader_module: str


@dataclass(frozen=True)
class Outcome:
    """What a validation found. The fixture's clip is run too, but is no part of the report."""

    report: Report
    clips: list[ClipResult]
    fixture: ClipResult
    fixture_piece: Piece


def validate_files(
    folder: Path,
    manifest: Manifest,
    recipe: Recipe,
    original: Original,
    clip_set: ClipSet,
    cache: Cache,
    progress: Progress,
    reuse: bool,
) -> Outcome:
    """Validates the bundle in `folder`. With `reuse`, a variant's results may be cached ones."""
    interface, clips = manifest.interface, [*clip_set.clips, fixture.bundle_clip(folder)]
    choices = [manifest.source.files, recipe.head, recipe.context, recipe.streaming]
    observed = observe_source(
        original.open_reference,
        original.reader_module,
        choices,
        clips,
        recipe.language,
        interface,
        cache,
        progress,
    )
    compared = {
        name: compare_variant(folder, manifest, name, observed, cache if reuse else None, progress)
        for name in interface.graphs
    }
    front_end, results = FrontEndCheck(folder, interface), []
    for index, clip in enumerate(clips):
        pieces = observed.pieces(index)
        results.append(
            ClipResult(
                name=clip.name,
                script=clip.script,
                language=clip.language,
                seconds=sum(len(piece.samples) for piece in pieces) / observed.facts.sample_rate,
                confidence=max(piece.source.confidence for piece in pieces),
                feature_error=max(map(front_end.error, pieces)),
                source=source_decoding(pieces),
                variants={name: comparisons[index] for name, comparisons in compared.items()},
            )
        )
    *clip_results, fixture_result = results
    faults = setting_faults(folder, interface, observed.facts)
    report = judge(clip_results, clip_set, recipe, observed.facts.library, faults)
    return Outcome(report, clip_results, fixture_result, observed.pieces(len(clips) - 1)[0])
