"""The gates: which figures fail a variant, and when there is too little evidence to tell."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from asrport.contract.recipe import Gates
from asrport.contract.report import ClipResult, Gate
from asrport.speech.sets import language_code
from asrport.validate.metrics import WordErrors, word_errors
from asrport.variants.catalog import VARIANTS

# A normal variable exceeds this many deviations 1 % of the time.
ONE_PERCENT_DEVIATIONS = 2.33
# Word errors come in runs of about two, which doubles their variance.
ERROR_RUN_WORDS = 2
# The clips must be able to fail a variant whose drift is this many times its gate.
DETECTED_EXCESS = 3
# Each language and band of lengths with enough words is held, alone, to a multiple of the gate.
MIN_GROUP_WORDS, GROUP_GATE_FACTOR = 20, 2
# Where only numbers are compared, the source must emit tokens on this much audio.
MIN_SPOKEN_SECONDS = 10
LENGTH_BANDS = {"under 5 s": 5, "5 to 15 s": 15, "15 to 40 s": 40, "over 40 s": math.inf}

type Clips = Sequence[ClipResult]


@dataclass
class Verdict:
    """Why a variant fails, and what is missing before it can pass. Both are empty if it passes."""

    failures: list[str] = field(default_factory=list)
    shortfalls: list[str] = field(default_factory=list)


def gates_for(name: str, asked: Gates) -> dict[str, Gate]:
    """A variant's gates, by the figure that each limits: the recipe's, or else the defaults."""
    usual = VARIANTS[name].limits

    def ceiling(limit: float, default: float) -> Gate:
        return Gate(limit=limit, loosened=limit > default)

    def floor(limit: float, default: float) -> Gate:
        return Gate(limit=limit, loosened=limit < default)

    return {
        "drift": ceiling(asked.max_drift.get(name, usual.max_drift), usual.max_drift),
        "wer_increase": ceiling(asked.max_wer_increase, Gates().max_wer_increase),
        "snr_db": floor(asked.min_snr_db.get(name, usual.min_snr_db), usual.min_snr_db),
        "worst_clip_snr_db": floor(
            asked.min_clip_snr_db.get(name, usual.min_clip_snr_db), usual.min_clip_snr_db
        ),
        "lost_frames": ceiling(
            asked.max_lost_frames.get(name, usual.max_lost_frames), usual.max_lost_frames
        ),
    }


def _noise_variance(limit: float) -> float:
    return ERROR_RUN_WORDS * limit * (1 - min(limit, 1))


def beyond_noise(errors: int, words: int, limit: float) -> bool:
    """Whether a variant that is truly at the limit would do this badly under 1 % of the time."""
    return errors > words * limit + ONE_PERCENT_DEVIATIONS * math.sqrt(
        words * _noise_variance(limit)
    )


def words_to_tell(rate: float, limit: float) -> int:
    """How many words it takes for an error rate above the limit to be beyond noise."""
    if limit == 0:
        return MIN_GROUP_WORDS
    return math.ceil(ONE_PERCENT_DEVIATIONS**2 * _noise_variance(limit) / (rate - limit) ** 2)


def grouped(clips: Clips, key: Callable[[ClipResult], str]) -> dict[str, list[ClipResult]]:
    """The clips by the label that `key` gives each."""
    groups: dict[str, list[ClipResult]] = {}
    for clip in clips:
        groups.setdefault(key(clip), []).append(clip)
    return groups


def language_of(clip: ClipResult) -> str:
    """A clip's language without its region."""
    return language_code(clip.language) if clip.language else "unstated"


def length_band(clip: ClipResult) -> str:
    """The key of LENGTH_BANDS that a clip falls under."""
    return next(band for band, seconds in LENGTH_BANDS.items() if clip.seconds < seconds)


def against_scripts(clips: Clips, variant: str | None = None) -> WordErrors:
    """A variant's word errors, or else the source's, on the clips that have scripts."""
    return word_errors(
        (clip.script, (clip.variants[variant] if variant else clip.source).text)
        for clip in clips
        if clip.script
    )


def drift(clips: Clips, variant: str) -> WordErrors:
    """A variant's word errors against the source's text."""
    return word_errors((clip.source.text, clip.variants[variant].text) for clip in clips)


def number_failures(
    snr_db: float, worst_clip_snr_db: float, lost_frames: float, gates: dict[str, Gate]
) -> list[str]:
    """The gates on the outputs themselves, which apply whatever the words are."""
    failures = []
    if snr_db < (limit := gates["snr_db"].limit):
        failures.append(f"its SNR is {snr_db:.1f} dB, and the gate is {limit:g} dB")
    if worst_clip_snr_db < (limit := gates["worst_clip_snr_db"].limit):
        failures.append(
            f"its worst clip's SNR is {worst_clip_snr_db:.1f} dB, and the gate is {limit:g} dB"
        )
    if lost_frames > (limit := gates["lost_frames"].limit):
        failures.append(f"it loses {lost_frames:.2%} of the frames, and the gate is {limit:.1%}")
    return failures


def exactness_failures(clips: Clips, name: str) -> list[str]:
    """For a variant that must give the source's own steps and words on every clip."""
    wrong = 0
    for clip in clips:
        result = clip.variants[name]
        misspelt = result.same_tokens and drift([clip], name).errors > 0
        if misspelt or not result.exact:
            wrong += 1
    return [f"{wrong} of {len(clips)} clips differ from the source"] if wrong else []


def _group_failures(judged: Clips, name: str, limit: float) -> list[str]:
    """One language or length can be lost while the others hide it in the total."""
    gate = GROUP_GATE_FACTOR * limit
    for key in (language_of, length_band):
        for label, group in grouped(judged, key).items():
            errors = drift(group, name)
            if errors.words >= MIN_GROUP_WORDS and beyond_noise(errors.errors, errors.words, gate):
                return [f"drift ({label}) is {errors.rate:.2%}, and the gate is {gate:.1%}"]
    return []


def word_verdict(judged: Clips, name: str, gates: dict[str, Gate]) -> Verdict:
    """The gates on words. A rate that is over its gate, but within noise, decides nothing."""
    verdict, found = Verdict(), drift(judged, name)
    ours, source = against_scripts(judged, name), against_scripts(judged)
    rates = {
        "drift": (found, gates["drift"].limit),
        "its word error rate above the source's": (
            WordErrors(ours.words, ours.errors - source.errors),
            gates["wer_increase"].limit,
        ),
    }
    for label, (errors, limit) in rates.items():
        fault = f"{label} is {errors.rate:.2%}, and the gate is {limit:.1%}"
        if beyond_noise(errors.errors, errors.words, limit):
            verdict.failures.append(fault)
        elif errors.rate > limit:
            more = max(1, words_to_tell(errors.rate, limit) - errors.words)
            verdict.shortfalls.append(
                f"{name}: {fault}; telling that from chance takes about {more:,} more words"
            )
    if not verdict.failures:
        verdict.failures += _group_failures(judged, name, gates["drift"].limit)
    return verdict


def evidence_shortfalls(
    clips: Clips, judged_words: int | None, drift_limits: Sequence[float]
) -> list[str]:
    """What more the clips must hold. `judged_words` is None where the source only guesses."""
    if judged_words is not None:
        needed = max(words_to_tell(DETECTED_EXCESS * limit, limit) for limit in drift_limits)
        if judged_words < needed:
            return [
                f"the clips have {judged_words} words that can be judged, and these gates need "
                f"{needed}: add {needed - judged_words} more"
            ]
        return []
    spoken = sum(clip.seconds for clip in clips if clip.source.text)
    if spoken < MIN_SPOKEN_SECONDS:
        return [
            f"the source hears something in {spoken:.1f} s of the clips, and the gates need "
            f"{MIN_SPOKEN_SECONDS} s: add {MIN_SPOKEN_SECONDS - spoken:.1f} s more of speech"
        ]
    return []
