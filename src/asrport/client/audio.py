"""Turns a recording, in any form, into blocks of mono float32 at the model's rate."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import numpy as np
import soxr

from asrport.client.media import Block, OnDamage, media_blocks
from asrport.contract.weights import Array
from asrport.errors import AsrportWarning, AudioError

# A path, a media file's bytes or an open one, or samples, whole or in blocks. Those are [samples]
# or [samples, channels].
type Audio = str | os.PathLike[str] | bytes | IO[bytes] | Array | Iterator[Array]

BLOCK_SAMPLES = 1 << 17
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
MAX_CHANNELS = 8
MAX_WARNINGS = 5


def audio_name(audio: Audio) -> str:
    """What a message calls a recording."""
    name = audio if isinstance(audio, str | os.PathLike) else getattr(audio, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "this audio"


@contextmanager
def naming_errors(audio: Audio) -> Iterator[None]:
    """Turns a failure to read into an AudioError that names the recording."""
    try:
        yield
    except (OSError, AudioError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        if cause.startswith("Cannot read"):  # the source of some blocks has named itself
            raise
        raise AudioError(f"Cannot read {audio_name(audio)}: {cause}.") from None


def _warn(name: str, said: list[str], damage: str) -> None:
    said.append(damage)
    if len(said) <= MAX_WARNINGS:
        more = " Further damage is not listed." * (len(said) == MAX_WARNINGS)
        warnings.warn(f"In {name}: {damage}.{more}", AsrportWarning, stacklevel=1)


def _array_blocks(samples: Array, rate: int) -> Iterator[Block]:
    if samples.ndim == 1:
        samples = samples[:, None]
    if samples.ndim != 2 or not 0 < samples.shape[1] <= MAX_CHANNELS:
        raise AudioError(f"it must be [samples] or [samples, channels], not {samples.shape}")
    if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32):
        raise AudioError(f"it must be floats, int16 or int32, not {samples.dtype}")
    scale = 1 if samples.dtype.kind == "f" else 2.0 ** (1 - 8 * samples.itemsize)
    for start in range(0, len(samples), BLOCK_SAMPLES):
        yield samples[start : start + BLOCK_SAMPLES] * scale, rate


def _gathered(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Joins small blocks up to `size` samples, since each later step has a cost for every block."""
    for (rate, _), run in groupby(blocks, key=lambda block: (block[1], block[0].shape[1])):
        held, count = [], 0
        for samples, _ in run:
            held.append(samples)
            if (count := count + len(samples)) >= size:
                yield np.concatenate(held), rate
                held, count = [], 0
        if held:
            yield np.concatenate(held), rate


def decoded_blocks(
    audio: Audio, array_rate: int, offset_seconds: float = 0.0, on_damage: OnDamage | None = None
) -> Iterator[Block]:
    """A recording as it is stored. Unless `on_damage` is given, damage gives a warning."""
    if hasattr(audio, "__array__"):
        yield from _array_blocks(np.asarray(audio), array_rate)
        return
    if isinstance(audio, Iterator) and not hasattr(audio, "seekable"):
        for samples in audio:
            yield from _array_blocks(np.asarray(samples), array_rate)
        return
    with ExitStack() as stack:
        file: Any
        if isinstance(audio, str | os.PathLike):
            file = stack.enter_context(Path(audio).open("rb"))
        elif isinstance(audio, bytes | bytearray | memoryview):
            file = io.BytesIO(audio)
        elif hasattr(audio, "seekable") and not isinstance(audio, io.TextIOBase):
            file = audio
        else:
            kind = type(audio).__name__
            raise AudioError(f"it must be a path, bytes, a binary file or an array, not {kind}")
        on_damage = on_damage or partial(_warn, audio_name(audio), [])
        # A pipe may be live, and must not wait for a whole block.
        size = BLOCK_SAMPLES if file.seekable() else BLOCK_SAMPLES // 64
        yield from _gathered(media_blocks(file, offset_seconds, on_damage), size)


def rereadable(audio: Audio, array_rate: int) -> tuple[Audio, int]:
    """The recording in a form that can be read once for each channel, and how many it has."""
    if isinstance(audio, str | os.PathLike) and not Path(audio).is_file():  # a pipe
        audio = Path(audio).read_bytes()
    elif isinstance(audio, io.IOBase) and not audio.seekable():
        audio = audio.read()
    elif isinstance(audio, Iterator) and not hasattr(audio, "seekable"):
        audio = np.concatenate(list(audio) or [np.zeros(0)])
    first = next(decoded_blocks(audio, array_rate, on_damage=lambda damage: None), None)
    return audio, first[0].shape[1] if first else 1


def _mixed(samples: Array) -> Array:
    """The mean of [samples, channels]. Stereo in opposite phase would cancel, so it is turned."""
    if samples.shape[1] != 2:
        return np.asarray(samples.mean(1, dtype=np.float32))
    left, right = samples.astype(np.float32, copy=False).T
    total, difference = left + right, left - right
    cancels = np.square(total).sum() < np.square(difference).sum() / 4
    return np.asarray((difference if cancels else total) / 2)


def mono_blocks(blocks: Iterable[Block], rate: int, channel: int | None = None) -> Iterator[Array]:
    """One channel, counted from 1, or else their mix, at `rate`."""
    for run_rate, run in groupby(blocks, key=lambda block: block[1]):
        if not MIN_SAMPLE_RATE <= run_rate <= MAX_SAMPLE_RATE:
            raise AudioError(f"its sample rate of {run_rate} Hz is outside 1 to 768 kHz")
        resampler = soxr.ResampleStream(run_rate, rate, 1) if run_rate != rate else None
        for block, _ in run:
            if not np.isfinite(block).all():
                raise AudioError("it holds NaN or infinite samples")
            samples = _mixed(block[:, [(channel - 1) % block.shape[1]]] if channel else block)
            yield resampler.resample_chunk(samples) if resampler else samples
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
