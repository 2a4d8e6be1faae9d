"""Decodes audio files block by block into mono float32 at the model's rate."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from asrport.contract.weights import Array
from asrport.errors import AudioError

BLOCK_SAMPLES = 1 << 17
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
MAX_LOST_SECONDS = 0.5
# A lossy decoder needs some audio before the first sample that is wanted.
WARM_UP_SECONDS = 1.0


def _sndfile_blocks(
    file: soundfile.SoundFile, offset_seconds: float
) -> Iterator[tuple[Array, int]]:
    with file:
        if offset_seconds:
            file.seek(min(round(offset_seconds * file.samplerate), file.frames))
        while len(block := file.read(BLOCK_SAMPLES, "float32", always_2d=True)):
            yield block, file.samplerate


def _ffmpeg_frames(container: Any, seconds: float) -> Iterator[Any]:
    """Skips the stray packets of joined or padded MP3s, if the expected `seconds` still come."""
    import av

    planar, has_strays = av.AudioResampler("fltp"), False
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            frames, has_strays = [], True
        for frame in frames:
            seconds -= frame.samples / frame.sample_rate
            yield from planar.resample(frame)
    if has_strays and seconds > MAX_LOST_SECONDS:
        raise AudioError(f"it is corrupt: about {seconds:.1f} s of it do not decode")


def _ffmpeg_blocks(path: Path, offset_seconds: float) -> Iterator[tuple[Array, int]]:
    """For MP3, M4A and the other containers that libsndfile does not know."""
    try:
        import av
    except ImportError:  # a bundle's own client can run without it
        raise AudioError("this format needs `pip install av`") from None

    # Naming the formats keeps FFmpeg from following a playlist to other files or to URLs.
    options = {"format_whitelist": "mov,mp4,m4a,aac,matroska,webm,mp3,ogg,flac,wav"}
    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", container_options=options) as container,
        ):
            start = (container.start_time or 0) / av.time_base + offset_seconds
            if offset_seconds > WARM_UP_SECONDS:
                container.seek(round((start - WARM_UP_SECONDS) * av.time_base))
            remaining = (container.duration or 0) / av.time_base - offset_seconds
            for frame in _ffmpeg_frames(container, remaining):
                early = round((start - frame.time) * frame.sample_rate) if offset_seconds else 0
                yield frame.to_ndarray().T[max(0, early) :], frame.sample_rate
    except av.FFmpegError, IndexError:
        raise AudioError("it is corrupt, or is not WAV, FLAC, MP3, Ogg, Opus or M4A") from None


def mono_blocks(blocks: Iterable[tuple[Array, int]], rate: int) -> Iterator[Array]:
    """Takes ([samples, channels], their rate) pairs. The rate can change in a joined MP3."""
    for run_rate, run in groupby(blocks, key=lambda pair: pair[1]):
        if not MIN_SAMPLE_RATE <= run_rate <= MAX_SAMPLE_RATE:
            raise AudioError(f"its sample rate of {run_rate} Hz is outside 1 to 768 kHz")
        resampler = soxr.ResampleStream(run_rate, rate, 1) if run_rate != rate else None
        for block, _ in run:
            if not np.isfinite(block).all():
                raise AudioError("it holds NaN or infinite samples")
            samples = block.mean(1, dtype=np.float32)
            yield resampler.resample_chunk(samples) if resampler else samples
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _decoded_blocks(path: Path, offset_seconds: float) -> Iterator[tuple[Array, int]]:
    if path.stat().st_size == 0:
        raise AudioError("the file is empty")
    with path.open("rb") as file:
        try:
            sound = soundfile.SoundFile(file.fileno(), closefd=False)
        except soundfile.LibsndfileError:
            sound = None
        # libsndfile stops an MP3 at a length that it only estimates, and needs a FLAC's in advance.
        if sound and sound.format != "MP3" and sound.frames < 2**62:
            yield from _sndfile_blocks(sound, offset_seconds)
        else:
            yield from _ffmpeg_blocks(path, offset_seconds)


def file_blocks(path: Path, rate: int, offset_seconds: float = 0.0) -> Iterator[Array]:
    try:
        yield from mono_blocks(_decoded_blocks(path, offset_seconds), rate)
    except soundfile.LibsndfileError as error:
        raise AudioError(f"Cannot read {path}: it is corrupt ({error.error_string})") from None
    except OSError as error:
        raise AudioError(f"Cannot read {path}: {error.strerror}.") from None
    except AudioError as error:
        raise AudioError(f"Cannot read {path}: {error}.") from None


def array_blocks(samples: Array, samples_rate: int, rate: int) -> Iterator[Array]:
    """samples: [samples] or [samples, channels]; floats in -1 to 1, or 16- or 32-bit PCM."""
    if not hasattr(samples, "__array__"):
        raise AudioError(f"Audio must be one path or a NumPy array, not {type(samples).__name__}.")
    samples = np.asarray(samples)
    if samples.ndim == 1:
        samples = samples[:, None]
    if samples.ndim != 2 or not 0 < samples.shape[1] <= 8:
        raise AudioError(f"Audio must be [samples] or [samples, channels], not {samples.shape}.")
    if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32):
        raise AudioError(f"Audio must be floats, int16 or int32, not {samples.dtype}.")
    scale = 1 if samples.dtype.kind == "f" else 2.0 ** (1 - 8 * samples.itemsize)
    blocks = (
        (samples[start : start + BLOCK_SAMPLES] * scale, samples_rate)
        for start in range(0, len(samples), BLOCK_SAMPLES)
    )
    try:
        yield from mono_blocks(blocks, rate)
    except AudioError as error:
        raise AudioError(f"Cannot use this audio: {error}.") from None
