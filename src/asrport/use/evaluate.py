"""Scores bundles on a user's own clips and scripts. It needs no source, and writes nothing."""

import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jiwer
import numpy as np

from asrport.artifacts.manifest import read_manifest
from asrport.client.graphs import CPU_PROVIDER
from asrport.client.manifest import choose_variant
from asrport.client.recognizer import BundleRecognizer
from asrport.errors import AudioError
from asrport.speech.clips import Clip
from asrport.speech.sets import readable_clips
from asrport.support.progress import SILENT, Progress
from asrport.use.download import find_bundle
from asrport.validate.metrics import marked_words, word_errors, words_of

WORST_CLIPS = 5
RESAMPLINGS = 1000


@dataclass(frozen=True)
class ClipErrors:
    """A clip's word errors. Each difference is (the script's words, the words that were heard)."""

    name: str
    errors: int
    words: int
    differences: list[tuple[str, str]]


@dataclass(frozen=True)
class Evaluation:
    """One variant of one bundle. Rates are fractions, and their intervals are 95 % ones."""

    bundle: str
    variant: str
    wer: float
    wer_interval: tuple[float, float]
    cer: float
    cer_interval: tuple[float, float]
    times_real_time: float
    bytes: int
    clips: int
    words: int
    worst: list[ClipErrors]


def _rate(counts: Sequence[tuple[int, int]]) -> tuple[float, tuple[float, float]]:
    """From each clip's (errors, total): the rate, and its interval.

    Errors cluster in clips, so it resamples whole clips. That says little where clips or errors are
    few, so the interval is never narrower than Wilson's for independent errors.
    """
    table, rng = np.array(counts), np.random.default_rng(0)
    sums = np.array([rng.choice(table, len(table)).sum(0) for _ in range(RESAMPLINGS)])
    low, high = np.quantile(sums[:, 0] / sums[:, 1].clip(min=1), [0.025, 0.975])
    errors, total = table.sum(0)
    rate, z = errors / total, 1.96
    if rate <= 1:
        spread = z * np.sqrt(errors * (1 - rate) + z**2 / 4)
        low = min(low, max(0, errors + z**2 / 2 - spread) / (total + z**2))
        high = max(high, (errors + z**2 / 2 + spread) / (total + z**2))
    return float(rate), (float(low), float(high))


def _character_errors(script: str, heard: str) -> tuple[int, int]:
    expected, found = (" ".join(words_of(text)) for text in (script, heard))
    result = jiwer.process_characters(expected, found)
    return result.substitutions + result.deletions + result.insertions, len(expected)


def _clip_errors(clip: Clip, heard: str) -> ClipErrors:
    counted, runs = (
        word_errors([(clip.script or "", heard)]),
        marked_words(clip.script or "", heard),
    )
    differences = [(expected, found) for equal, expected, found in runs if not equal]
    return ClipErrors(clip.name, counted.errors, counted.words, differences)


def _scripted(clips: Sequence[Clip], location: str | Path, progress: Progress) -> list[Clip]:
    scripted = [clip for clip in clips if clip.script is not None]
    if not any(words_of(clip.script or "") for clip in scripted):
        raise AudioError(
            f"No clip in {location} has a script to score against. Put a .txt beside each "
            "recording, or give a list with a `text` column."
        )
    if len(scripted) < len(clips):
        progress.note(f"{len(clips) - len(scripted)} clips have no script, and are left out.")
    return scripted


def evaluate_bundles(
    bundles: str | Path | Iterable[str | Path],
    clips: str | Path,
    *,
    variant: str | None = None,
    phrases: Iterable[str] = (),
    language: str | None = None,
    target_language: str | None = None,
    punctuation: bool | None = None,
    provider: str = CPU_PROVIDER,
    threads: int | None = None,
    progress: Progress = SILENT,
) -> list[Evaluation]:
    """Transcribes the clips with `variant` of each bundle, or with every variant that it has."""
    contestants = []
    phrases = phrases if isinstance(phrases, str) else list(phrases)
    for bundle in [bundles] if isinstance(bundles, str | Path) else bundles:
        folder = find_bundle(bundle, variant, whole=variant is None)
        manifest = read_manifest(folder)
        names = [choose_variant(manifest.interface, variant)] if variant else manifest.variants
        contestants += [(str(bundle), folder, n, manifest.variants[n].bytes) for n in names]
    evaluations = []
    with tempfile.TemporaryDirectory() as scratch:
        scripted = _scripted(readable_clips(clips, Path(scratch), progress).clips, clips, progress)
        for bundle, folder, name, size in contestants:
            recognizer = BundleRecognizer(folder, name, provider, threads)
            recordings = (clip.read(recognizer.sample_rate) for clip in scripted)
            results = recognizer.transcribe_each(
                recordings,
                phrases=phrases,
                language=language,
                target_language=target_language,
                punctuation=punctuation,
            )
            started, seconds, texts = time.perf_counter(), 0.0, []
            for result in progress.track(results, f"Transcribing with {name}", len(scripted)):
                if isinstance(result, AudioError):
                    raise result
                seconds += result.seconds
                texts.append(result.text)
            speed = seconds / (time.perf_counter() - started)
            del recognizer, results  # or two models would be in memory at once
            evaluations.append(_scored(bundle, name, scripted, texts, speed, size))
    return evaluations


def _scored(
    bundle: str, variant: str, clips: Sequence[Clip], texts: Sequence[str], speed: float, size: int
) -> Evaluation:
    pairs = list(zip(clips, texts, strict=True))
    by_clip = [_clip_errors(clip, text) for clip, text in pairs]
    wrong = sorted((clip for clip in by_clip if clip.errors), key=lambda clip: -clip.errors)
    return Evaluation(
        bundle,
        variant,
        *_rate([(clip.errors, clip.words) for clip in by_clip]),
        *_rate([_character_errors(clip.script or "", text) for clip, text in pairs]),
        times_real_time=round(speed, 1),
        bytes=size,
        clips=len(clips),
        words=sum(clip.words for clip in by_clip),
        worst=wrong[:WORST_CLIPS],
    )
