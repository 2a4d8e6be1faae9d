"""Sums the clips' results into a report, and holds each variant to its gates."""

import math
import platform
import statistics
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path

from asrport.contract.recipe import Gates, VariantName
from asrport.contract.report import ClipResult, Report, VariantReport
from asrport.speech.clips import ClipSet
from asrport.speech.sets import language_code
from asrport.validate.metrics import WordErrors, word_errors, words_of

# Above this word error rate against the scripts, or with no scripts below this confidence, the
# source is guessing, and a variant that guesses otherwise is no worse.
MAX_SOURCE_WER, MIN_SOURCE_CONFIDENCE = 0.5, 0.6
MIN_GROUP_WORDS = 20
LENGTH_BANDS = {"under 5 s": 5, "5 to 15 s": 15, "15 to 40 s": 40, "over 40 s": math.inf}
Clips = Sequence[ClipResult]


def beyond_noise(errors: int, words: int, limit: float) -> bool:
    """Whether a variant that is truly at the limit would make this many errors under 1 % of times.

    Errors come in runs of about two words, which doubles their variance.
    """
    return errors > words * limit + 2.33 * math.sqrt(2 * words * limit * max(1 - limit, 0))


def _grouped(clips: Clips, key: Callable[[ClipResult], str]) -> dict[str, list[ClipResult]]:
    groups: dict[str, list[ClipResult]] = {}
    for clip in clips:
        groups.setdefault(key(clip), []).append(clip)
    return groups


def _language(clip: ClipResult) -> str:
    return language_code(clip.language) if clip.language else "unstated"


def _length_band(clip: ClipResult) -> str:
    return next(band for band, seconds in LENGTH_BANDS.items() if clip.seconds < seconds)


def _against_scripts(clips: Clips, variant: str | None = None) -> WordErrors:
    return word_errors(
        (clip.script, (clip.variants[variant] if variant else clip.source).text)
        for clip in clips
        if clip.script
    )


def drift(clips: Clips, variant: str) -> WordErrors:
    return word_errors((clip.source.text, clip.variants[variant].text) for clip in clips)


def _source_transcribes(clips: Clips) -> bool:
    if (errors := _against_scripts(clips)).words:
        return errors.rate <= MAX_SOURCE_WER
    spoken = [clip.confidence for clip in clips if words_of(clip.source.text)]
    return bool(spoken) and statistics.mean(spoken) >= MIN_SOURCE_CONFIDENCE


def _word_failures(judged: Clips, name: VariantName, gates: Gates) -> list[str]:
    failures, limit = [], gates.max_drift.get(name, Gates().max_drift[name])
    # Each language and length is also held, alone, to twice the limit: others could hide its loss.
    groups = {"": judged}
    for key in (_language, _length_band):
        groups |= {f" ({label})": group for label, group in _grouped(judged, key).items()}
    for label, group in groups.items():
        errors, gate = drift(group, name), 2 * limit if label else limit
        if label and errors.words < MIN_GROUP_WORDS:
            continue
        if beyond_noise(errors.errors, errors.words, gate):
            failures.append(f"drift{label} is {errors.rate:.2%}, and the gate is {gate:.1%}")
            break
    ours, source = _against_scripts(judged, name), _against_scripts(judged)
    if beyond_noise(ours.errors - source.errors, ours.words, gates.max_wer_increase):
        failures.append(
            f"its word error rate is {ours.rate:.2%}, and the source's {source.rate:.2%}"
        )
    return failures


def _variant_report(clips: Clips, judged: Clips, name: VariantName, gates: Gates) -> VariantReport:
    results = [clip.variants[name] for clip in clips]
    snr = statistics.median(result.snr_db for result in results)
    floor = gates.min_snr_db.get(name, Gates().min_snr_db[name])
    failures = [] if snr >= floor else [f"its SNR is {snr:.1f} dB, and the gate is {floor:g} dB"]
    if min(result.snr_db for result in results) < -100:
        failures.append("an output is not finite, or has the wrong length")
    if name == "fp32":
        # Equal tokens with other words would mean that the vocabulary file is wrong.
        wrong = [
            clip
            for clip, result in zip(clips, results, strict=True)
            if not result.exact or (result.same_tokens and drift([clip], name).errors)
        ]
        failures += [f"{len(wrong)} of {len(clips)} clips differ from the source"] * bool(wrong)
    else:
        failures += _word_failures(judged, name, gates)

    def same(text: str | None, clip: ClipResult) -> bool:
        return words_of(text or "") == words_of(clip.source.text)

    def badness(clip: ClipResult) -> tuple[bool, int, float]:
        result = clip.variants[name]
        return result.exact, -drift([clip], name).errors, result.snr_db

    pooled, scripted = drift(judged, name), _against_scripts(judged, name)
    from_audio = results[0].audio_text is not None
    by_length = _grouped(sorted(judged, key=lambda clip: clip.seconds), _length_band)
    return VariantReport(
        # A tie excuses a clip from the gate, but one whose tokens then differ is not called exact.
        exact=sum(result.exact and result.same_tokens for result in results),
        same_tokens=sum(result.same_tokens for result in results),
        same_text=sum(same(clip.variants[name].text, clip) for clip in clips),
        same_text_from_audio=(
            sum(same(clip.variants[name].audio_text, clip) for clip in clips)
            if from_audio
            else None
        ),
        step_agreement=sum(r.equal_steps for r in results)
        / sum(len(c.source.tokens) for c in clips),
        snr_db=round(snr, 2),
        drift=pooled.rate if judged else None,
        deletions=pooled.deletions / max(pooled.words, 1) if judged else None,
        wer=scripted.rate if scripted.words else None,
        drift_by_language={k: drift(g, name).rate for k, g in _grouped(judged, _language).items()},
        drift_by_length={band: drift(group, name).rate for band, group in by_length.items()},
        times_real_time=round(sum(c.seconds for c in clips) / sum(r.seconds for r in results), 1),
        failures=failures,
        worst_clips=[clip.name for clip in sorted(clips, key=badness)[:3]],
    )


def _processor() -> str:
    """Names the instructions that decide how 8-bit products are computed."""
    listing = Path("/proc/cpuinfo")
    flags = set(listing.read_text("utf-8").split()) if listing.exists() else set()
    known = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")
    return " ".join([platform.machine(), *(flag for flag in known if flag in flags)])


def judge(
    clips: Clips,
    variants: Sequence[VariantName],
    clip_set: ClipSet,
    languages: Collection[str],
    gates: Gates,
    reference: str,
) -> Report:
    """Words are judged in the languages that the source transcribes, of those that it claims."""
    claimed = set(map(language_code, languages))
    by_language = _grouped(clips, _language)
    understood = {
        language
        for language, group in by_language.items()
        if (not claimed or language in claimed or not clip_set.synthetic)
        and _source_transcribes(group)
    }
    judged = [clip for clip in clips if _language(clip) in understood]
    worst, scripted = max(clips, key=lambda clip: clip.feature_error), _against_scripts(judged)
    failure = (
        f"front end: features are {worst.feature_error:.2g} from the source's on {worst.name}, "
        f"and the gate is {gates.max_feature_error:g}"
    )
    return Report(
        created_at_utc=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        reference=reference,
        clip_set=clip_set.label,
        synthetic=clip_set.synthetic,
        clips=len(clips),
        seconds=round(sum(clip.seconds for clip in clips), 1),
        source_nonempty=sum(bool(clip.source.text) for clip in clips),
        judged_clips=len(judged),
        judged_words=sum(len(words_of(clip.source.text)) for clip in judged),
        unjudged_languages=sorted((claimed or set(by_language)) - understood - {"unstated"}),
        source_wer=scripted.rate if scripted.words else None,
        feature_error=worst.feature_error,
        processor=_processor(),
        failures=[failure] * (worst.feature_error > gates.max_feature_error),
        variants={name: _variant_report(clips, judged, name, gates) for name in variants},
    )
