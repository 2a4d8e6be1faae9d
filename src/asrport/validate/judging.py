"""Sums the clips' results into a report, with each variant held to its gates."""

import platform
import statistics
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from asrport.contract.manifest import Status
from asrport.contract.recipe import Recipe
from asrport.contract.report import ClipResult, Gate, Report, VariantReport
from asrport.speech.clips import ClipSet, clip_digests
from asrport.speech.sets import language_code
from asrport.validate import gates as gating
from asrport.validate.gates import Clips, Verdict, against_scripts, drift, grouped, language_of
from asrport.validate.metrics import words_of
from asrport.variants.catalog import VARIANTS

# Below this mean probability of its tokens the source is guessing, and a variant that guesses
# otherwise is no worse. Scripts play no part, so that a wrong one cannot turn a gate off.
MIN_SOURCE_CONFIDENCE = 0.6
WORST_CLIPS_NAMED = 3


def _same_words(text: str | None, clip: ClipResult) -> bool:
    return words_of(text or "") == words_of(clip.source.text)


def _worst_clips(clips: Clips, name: str) -> list[str]:
    def goodness(clip: ClipResult) -> tuple[bool, int, float]:
        result = clip.variants[name]
        return result.exact, -drift([clip], name).errors, result.low_snr_db

    return [clip.name for clip in sorted(clips, key=goodness)[:WORST_CLIPS_NAMED]]


def _variant_report(
    clips: Clips, judged: Clips, name: str, gates: dict[str, Gate]
) -> tuple[VariantReport, Verdict]:
    results = [clip.variants[name] for clip in clips]
    snr = round(statistics.median(result.snr_db for result in results), 2)
    worst_snr = min(result.low_snr_db for result in results)
    lost = sum(result.lost_frames for result in results) / sum(r.frames for r in results)
    if VARIANTS[name].exact:
        verdict = Verdict(gating.exactness_failures(clips, name))
    else:
        verdict = gating.word_verdict(judged, name, gates)
    failures = gating.number_failures(snr, worst_snr, lost, gates) + verdict.failures
    if not all(result.usable for result in results):
        failures.append("an output is not finite, or has the wrong length")

    pooled, scripted = drift(judged, name), against_scripts(judged, name)
    by_length = grouped(sorted(judged, key=lambda clip: clip.seconds), gating.length_band)
    from_audio = [_same_words(r.audio_text, c) for c, r in zip(clips, results, strict=True)]
    steps = sum(len(clip.source.tokens) for clip in clips)
    report = VariantReport(
        # A tie excuses a clip from the gate, but one whose tokens then differ is not called exact.
        exact=sum(result.exact and result.same_tokens for result in results),
        same_tokens=sum(result.same_tokens for result in results),
        same_text=sum(_same_words(clip.variants[name].text, clip) for clip in clips),
        same_text_from_audio=None if results[0].audio_text is None else sum(from_audio),
        step_agreement=sum(result.equal_steps for result in results) / steps,
        snr_db=snr,
        worst_clip_snr_db=worst_snr,
        lost_frames=lost,
        drift=pooled.rate if judged else None,
        deletions=pooled.deletions / max(pooled.words, 1) if judged else None,
        wer=scripted.rate if scripted.words else None,
        wer_increase=scripted.rate - against_scripts(judged).rate if scripted.words else None,
        drift_by_language={k: drift(g, name).rate for k, g in grouped(judged, language_of).items()},
        drift_by_length={band: drift(group, name).rate for band, group in by_length.items()},
        times_real_time=round(sum(c.seconds for c in clips) / sum(r.seconds for r in results), 1),
        gates=gates,
        failures=failures,
        worst_clips=_worst_clips(clips, name),
    )
    return report, verdict


def _processor() -> str:
    """Names the instructions that decide how 8-bit products are computed."""
    listing = Path("/proc/cpuinfo")
    flags = set(listing.read_text("utf-8").split()) if listing.exists() else set()
    known = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")
    return " ".join([platform.machine(), *(flag for flag in known if flag in flags)])


def _source_words(clips: Clips) -> int:
    return sum(len(words_of(clip.source.text)) for clip in clips)


def judge(
    clips: Clips, clip_set: ClipSet, recipe: Recipe, reference: str, faults: Sequence[str] = ()
) -> Report:
    """The report on these results. `faults` are the bundle's own, which no clip has shown.

    Words are judged on the clips of which the source is sure. Of the built-in clips, only those in
    the model's own languages count.
    """
    claimed = set(map(language_code, recipe.languages))
    eligible = [
        c for c in clips if not claimed or not clip_set.synthetic or language_of(c) in claimed
    ]
    judged = [clip for clip in eligible if clip.confidence >= MIN_SOURCE_CONFIDENCE]
    words = _source_words(judged)

    variants, shortfalls = {}, []
    for name in clips[0].variants:
        variants[name], verdict = _variant_report(
            clips, judged, name, gating.gates_for(name, recipe.gates)
        )
        shortfalls += verdict.shortfalls
    # Where the source mostly guesses, as in a language that it never learnt, numbers must do.
    is_guessing = 2 * words <= _source_words(clips if clip_set.synthetic else eligible)
    limits = [variant.gates["drift"].limit for variant in variants.values()]
    shortfalls[:0] = gating.evidence_shortfalls(clips, None if is_guessing else words, limits)

    failures = list(faults)
    worst, limit = max(clips, key=lambda clip: clip.feature_error), recipe.gates.max_feature_error
    if worst.feature_error > limit:
        failures.append(
            f"front end: features are {worst.feature_error:.2g} from the source's on {worst.name}, "
            f"and the gate is {limit:g}"
        )
    scripted, measured = against_scripts(judged), set(map(language_of, judged))
    expected_languages = claimed or set(map(language_of, clips))
    return Report(
        created_at_utc=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        reference=reference,
        clip_set=clip_set.label,
        synthetic=clip_set.synthetic,
        clips=len(clips),
        seconds=round(sum(clip.seconds for clip in clips), 1),
        clip_digests=sorted(clip_digests(clip_set.clips)),
        source_nonempty=sum(bool(clip.source.text) for clip in clips),
        judged_clips=len(judged),
        judged_words=words,
        unjudged_languages=sorted(expected_languages - measured - {"unstated"}),
        source_wer=scripted.rate if scripted.words else None,
        feature_error=worst.feature_error,
        feature_gate=Gate(limit=limit, loosened=limit > type(recipe.gates)().max_feature_error),
        processor=_processor(),
        failures=failures,
        shortfalls=shortfalls,
        variants=variants,
    )


def status_of(report: Report) -> Status:
    """The verdict that a report amounts to."""
    if report.all_failures:
        return "failed"
    return "inconclusive" if report.shortfalls else "passed"
