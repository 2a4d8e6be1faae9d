"""Decodes a media file with FFmpeg into blocks of samples that keep the recording's own times."""

import io
import re
import struct
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Any

import av
import numpy as np

from asrport.contract.weights import Array
from asrport.errors import AudioError

# Samples [count, channels], and their rate.
type Block = tuple[Array, int]
# Is told, in a sentence, of each place where a recording is damaged.
type OnDamage = Callable[[str], None]

# Naming the formats keeps FFmpeg from following a playlist to other files or to URLs.
FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,ircam,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,voc,w64,wav,wv"
)
HEAD_BYTES = 4096
_SIGNATURE = re.compile(
    rb"(?s)RIFF|RF64|riff|fLaC|OggS|ID3[\x02-\x04]\0|FORM|caff|\.snd|#!AMR|FLV\x01|wvpk|NIST_"
    rb"|....ftyp|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|\0\0\x01\xba|(?:G.{187}){4}"
)
# MP2, MP3 and AAC frames have no signature but these bits, which a sample can have too.
_MPEG_FRAME = re.compile(rb"\xff[\xe2\xe3\xf0-\xf5\xf8-\xfd]")
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
# Timestamps wobble by less than this. A larger jump than the second is a new clock, not a gap.
MIN_GAP_SECONDS, MAX_GAP_SECONDS = 0.1, 3600
MAX_MISSING_SECONDS = 0.5
# A lossy decoder needs some audio before the first sample that is wanted.
WARM_UP_SECONDS = 1.0
# A pipe's format is not known in advance, so it is always given the option that a WAV needs.
warnings.filterwarnings("ignore", "The demuxer did not use these options: .'ignore_length")


def _opened(file: IO[bytes], **options: str) -> Any:
    options |= {"format_whitelist": FORMATS}
    size = 1 << 16 if file.seekable() else HEAD_BYTES  # a pipe may be live
    return av.open(file, "r", container_options=options, buffer_size=size)


def is_encoded(head: bytes) -> bool:
    """Whether a stream's first bytes are those of a media file, and not raw samples."""
    if not _MPEG_FRAME.match(head):
        return bool(_SIGNATURE.match(head))
    try:
        with _opened(io.BytesIO(head)) as container:
            return len(list(islice(container.decode(audio=0), 2))) == 2
    except av.FFmpegError, IndexError:
        return False


def _parts(file: IO[bytes], on_damage: OnDamage) -> Iterator[dict[str, str]]:
    """FFmpeg's options for each part of a file. It believes a WAV's header, which may be wrong."""
    size, start = file.seek(0, io.SEEK_END), 0
    while True:
        file.seek(start)
        magic, counted, form = struct.unpack("<4sI4s", file.read(12).ljust(12))
        if (magic, form) != (b"RIFF", b"WAVE"):
            yield {}
            return
        end = file.seek(start + 8 + counted)
        following = file.read(8)
        is_whole = len(following) < 8 or following.startswith((b"RIFF", *_TAGS))
        yield {"skip_initial_bytes": str(start), "ignore_length": str(int(not is_whole))}
        # Programs that write to a pipe leave a length near 2 or 4 GB.
        if size + 8 < end and not 0x7FFF0000 <= counted <= 0x80001000 and counted < 0xFFFF0000:
            on_damage("it is truncated: it is shorter than its header says")
        if not following.startswith(b"RIFF"):
            return
        start = end


def _default_track(container: Any) -> Any:
    if not (tracks := container.streams.audio):
        raise AudioError("it has no audio track")
    return next((t for t in tracks if t.disposition & av.stream.Disposition.default), tracks[0])


def _stated_end(container: Any, track: Any) -> float:
    """Where the file's header says that the track ends. 0 if FFmpeg has only an estimate."""
    kind = container.format.name
    if kind in ("aac", "mpeg", "mpegts", "wav") or (kind == "mp3" and not track.start_time):
        return 0
    if track.duration:
        return float(track.duration * track.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _timed_frames(container: Any, track: Any) -> Iterator[tuple[Any, float | None]]:
    """Each frame that decodes, and its time if it has one."""
    # Bare MPEG frames are timed by counting, so what is skipped must be timed by its size.
    is_counted = container.format.name in ("mp3", "aac")
    seconds_per_byte = lost = 0.0
    for packet in container.demux(track):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            frames = []
        if is_counted and packet.duration and not any(tag in bytes(packet) for tag in _TAGS):
            seconds = float(packet.duration * packet.time_base)
            excess = packet.size * seconds_per_byte - seconds
            if excess > MIN_GAP_SECONDS and (not frames or packet.size > HEAD_BYTES // 2):
                lost += excess
            elif frames:
                seconds_per_byte = 8 / (track.cctx.bit_rate or 8 * packet.size / seconds)
        for frame in frames:
            yield frame, None if frame.time is None else frame.time + lost


def _silence(seconds: float, like: Block) -> Iterator[Block]:
    samples, rate = like
    count = round(seconds * rate)
    for start in range(0, count, rate):
        yield np.zeros((min(rate, count - start), samples.shape[1]), np.float32), rate


def _samples(frame: Any) -> Array:
    """[count, channels] from -1 to 1."""
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    if samples.dtype.kind == "f":
        return np.asarray(samples, np.float32)
    scaled = samples.astype(np.float32) / 2 ** (8 * samples.itemsize - 1)
    return np.asarray(scaled - 1 if samples.dtype.kind == "u" else scaled)


def _track_blocks(container: Any, offset: float, on_damage: OnDamage) -> Iterator[Block]:
    """The default track from `offset` seconds on, with silence wherever its times have a gap."""
    track = _default_track(container)
    origin = (container.start_time or 0) / av.time_base
    position: float | None = 0.0
    if offset > WARM_UP_SECONDS:
        container.seek(round((origin + offset - WARM_UP_SECONDS) * av.time_base))
        position = None
    for frame, stamp in _timed_frames(container, track):
        samples, rate = block = _samples(frame), frame.sample_rate
        if position is None:
            position = offset if stamp is None else stamp - origin
        gap = 0 if stamp is None else stamp - origin - position
        if MIN_GAP_SECONDS < gap < MAX_GAP_SECONDS:
            if position > 0:
                on_damage(
                    f"it is corrupt, or has a gap, from {position:.1f} to {position + gap:.1f} s"
                )
            yield from _silence(min(gap, position + gap - offset), block)
            position += gap
        elif abs(gap) > MIN_GAP_SECONDS:  # files that were joined each start their own clock
            origin += gap
        yield samples[max(0, round((offset - position) * rate)) :], rate
        position += len(samples) / rate
    stated = _stated_end(container, track)
    if position is not None and stated - position > MAX_MISSING_SECONDS:
        on_damage(f"it is truncated or corrupt: it ends at {position:.1f} s, not at {stated:.1f} s")


def media_blocks(file: IO[bytes], offset: float, on_damage: OnDamage) -> Iterator[Block]:
    """All the audio of a file from `offset` seconds on. The file need not be seekable."""
    if file.seekable() and not file.seek(0, io.SEEK_END):
        raise AudioError("the file is empty")
    for options in _parts(file, on_damage) if file.seekable() else [{"ignore_length": "1"}]:
        if file.seekable():
            file.seek(0)
        try:
            container = _opened(file, **options)
        except av.FFmpegError:
            raise AudioError("it is corrupt, or is not an audio or video file") from None
        with container:
            try:
                yield from _track_blocks(container, offset, on_damage)
            except av.FFmpegError as error:
                on_damage(f"it is corrupt, and the rest cannot be read ({error.strerror})")
