"""A clip, and its audio."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asrport.client.audio import decoded_blocks, mono_blocks, naming_errors
from asrport.contract.weights import Array
from asrport.errors import AudioError
from asrport.support.digests import files_sha256, value_sha256

MIN_SECONDS, MAX_SECONDS = 0.1, 300


def _refuse_damage(damage: str) -> None:
    """A damaged clip no longer says what its script does."""
    raise AudioError(damage)


@dataclass(frozen=True)
class Clip:
    """A recording, or a stretch of one. `origin` is the list and line that named it."""

    name: str
    path: Path
    script: str | None = None
    language: str | None = None
    offset_seconds: float = 0.0
    seconds: float | None = None
    origin: str | None = None

    def read(self, rate: int) -> Array:
        """Its mono samples at this rate."""
        try:
            return self._read(rate)
        except AudioError as error:
            raise AudioError(f"{self.origin}: {error}" if self.origin else str(error)) from None

    def _read(self, rate: int) -> Array:
        wanted = round(min(self.seconds or np.inf, MAX_SECONDS + 1) * rate)
        blocks, count = [np.zeros(0, np.float32)], 0
        with naming_errors(self.path):
            decoded = decoded_blocks(self.path, rate, self.offset_seconds, _refuse_damage)
            for block in mono_blocks(decoded, rate):
                blocks.append(block)
                if (count := count + len(block)) >= wanted + rate // 10:
                    break
        # Lists round their durations, so one that nearly reaches the end of the file means that.
        samples = np.concatenate(blocks)[: None if count < wanted + rate // 100 else wanted]
        if len(samples) > MAX_SECONDS * rate:
            raise AudioError(
                f"{self.path} is longer than the limit of {MAX_SECONDS} s for a clip. Split it, or "
                "give `offset` and `duration` in a manifest."
            )
        if len(samples) < MIN_SECONDS * rate:
            after = f" after {self.offset_seconds:g} s" if self.offset_seconds else ""
            raise AudioError(
                f"{self.path} has {len(samples) / rate:.3g} s of audio{after}; a clip needs "
                f"at least {MIN_SECONDS} s."
            )
        return samples


@dataclass(frozen=True)
class ClipSet:
    """Clips, with a `label` that goes into the bundle and so holds no path."""

    label: str
    clips: tuple[Clip, ...]
    synthetic: bool = False


def clips_key(clips: Sequence[Clip]) -> list[object]:
    """A value for each clip that changes whenever its audio does."""
    paths = list(dict.fromkeys(clip.path for clip in clips))
    hashes = dict(zip(paths, files_sha256(paths), strict=True))
    return [(hashes[clip.path], clip.offset_seconds, clip.seconds) for clip in clips]


def clip_digests(clips: Sequence[Clip]) -> list[str]:
    """A short hash of each clip's audio, script and language, but not of its name."""
    pairs = zip(clips_key(clips), clips, strict=True)
    return [value_sha256([audio, clip.script, clip.language])[:12] for audio, clip in pairs]
