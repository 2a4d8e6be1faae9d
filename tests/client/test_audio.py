"""Audio files, as people have them."""

import os
import threading
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile
import soxr
from support import models
from support.media import CODECS, encoded

from asrport.client.audio import decoded_blocks, mono_blocks
from asrport.errors import AsrportWarning, AudioError
from asrport.speech.clips import Clip
from asrport.validate.metrics import snr_db

SPEECH = models.short_clips()[0].read(16000)


def read(path, **options):
    return Clip("clip", path, **options).read(16000)


def likeness(found):
    return snr_db(SPEECH[None, :30000], found[None, :30000])


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels", "floor"),
    [
        ("a.wav", "PCM_U8", 16000, 1, 20),
        ("a.WAV", "PCM_16", 44100, 2, 25),
        ("a.wav", "PCM_24", 48000, 1, 25),
        ("a.wav", "PCM_32", 16000, 2, 100),
        ("a b é ж.wav", "FLOAT", 16000, 1, 100),
        ("a.wav", "ULAW", 8000, 1, 8),
        ("a.flac", "PCM_16", 22050, 1, 25),
        ("a.mp3", "MPEG_LAYER_III", 44100, 2, 15),
        ("a.ogg", "VORBIS", 32000, 1, 15),
        ("a.opus", "OPUS", 48000, 1, 10),
    ],
)
def test_audio_formats(tmp_path, name, subtype, rate, channels, floor):
    samples = soxr.resample(SPEECH, 16000, rate)
    stereo = np.stack([samples * 1.2, samples * 0.8], 1) if channels == 2 else samples
    soundfile.write(
        tmp_path / name, stereo, rate, subtype, format="OGG" if "opus" in name else None
    )
    found = read(tmp_path / name)
    assert abs(len(found) - len(SPEECH)) < 160
    assert likeness(found) > floor


@pytest.mark.parametrize(("kind", "codec"), [("mp3", "libmp3lame"), ("flac", "flac")])
def test_a_piped_file_with_no_length_in_its_header_is_read_whole(tmp_path, kind, codec):
    samples = np.concatenate([SPEECH, np.zeros(160_000, np.float32)])
    path = tmp_path / "caf\udce9.raw"
    with (
        path.open("wb") as file,
        av.open(SimpleNamespace(write=file.write), "w", kind) as container,
    ):
        stream = container.add_stream(codec, rate=16000, layout="mono", options={"abr": "1"})
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate = 16000
        container.mux(stream.encode(frame) + stream.encode())
    assert len(read(path)) == pytest.approx(len(samples), abs=2500)


def test_m4a(tmp_path):
    encoded(tmp_path / "a.m4a", SPEECH, 44100, "aac")
    assert likeness(read(tmp_path / "a.m4a")) > 10
    part = read(tmp_path / "a.m4a", offset_seconds=0.5, seconds=1)
    assert snr_db(SPEECH[None, 8000:24000], part[None]) > 10


@pytest.mark.parametrize(
    "tail", [b"TAG" + "Café".encode("latin-1").ljust(125, b"\0"), bytes(1024)], ids=["tag", "zeros"]
)
def test_what_follows_an_mp3_is_ignored(tmp_path, tail):
    soundfile.write(path := tmp_path / "a.mp3", SPEECH, 16000)
    clean = read(path)
    path.write_bytes(path.read_bytes() + tail)
    np.testing.assert_array_equal(read(path)[: len(clean)], clean)


@pytest.mark.parametrize("rate", [44100, 22050])
def test_joined_mp3s_are_read_whole(tmp_path, rate):
    parts = (encoded(tmp_path / "part.mp3", SPEECH, own).read_bytes() for own in (44100, rate))
    (tmp_path / "joined.mp3").write_bytes(b"".join(parts))
    assert len(read(tmp_path / "joined.mp3")) == pytest.approx(2 * len(SPEECH), abs=3200)


def test_an_mp3_that_is_largely_damaged_is_refused(tmp_path):
    data = np.fromfile(path := encoded(tmp_path / "a.mp3", np.tile(SPEECH, 5)), np.uint8)
    data[len(data) // 2 :] = np.random.default_rng(0).integers(0, 256, len(data) - len(data) // 2)
    data.tofile(path)
    with pytest.raises(AudioError, match="corrupt"):
        read(path)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mp3", "libmp3lame", {}), ("a.mp3", "libmp3lame", {"abr": "1"}), ("a.m4a", "aac", {})],
)
def test_an_offset_into_compressed_audio_is_exact(tmp_path, name, codec, options):
    path = encoded(tmp_path / name, np.tile(SPEECH, 9), codec=codec, **options)
    part = read(path, offset_seconds=21.5, seconds=2)
    assert snr_db(read(path)[None, 344_000:376_000], part[None]) > 25


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"not audio at all" * 99, "corrupt"),
        (b"#EXTM3U\n#EXTINF:1,\nother.wav\n", "corrupt"),
        (np.zeros(0), "at least 0.1 s"),
        (np.zeros(1), "at least 0.1 s"),
        (np.full(8000, np.nan), "NaN"),
        (np.zeros(301 * 16000), "limit of 300 s"),
    ],
    ids=range(7),
)
def test_bad_audio_is_named_with_its_cause(tmp_path, content, message):
    if isinstance(content, bytes):
        (tmp_path / "bad.wav").write_bytes(content)
    else:
        soundfile.write(tmp_path / "bad.wav", content, 16000, "FLOAT")
    with pytest.raises(AudioError, match=f"bad.wav.*{message}"):
        read(tmp_path / "bad.wav")


def whole(audio):
    """As `transcribe` reads it: damage gives a warning."""
    return np.concatenate(list(mono_blocks(decoded_blocks(audio, 16000), 16000)))


def onset(samples):
    """The second at which SPEECH starts in `samples`, where it fits best."""
    size = len(samples) + len(SPEECH)
    fit = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(SPEECH, size).conj())
    return np.abs(fit).argmax() / 16000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["wav", "flac", "opus", "mp2"])
def test_files_that_were_joined_are_read_whole(tmp_path, kind):
    rates = (44100, 22050) if kind in ("wav", "mp2") else (48000, 48000)
    parts = (encoded(tmp_path / f"a.{kind}", SPEECH, r, CODECS[kind]).read_bytes() for r in rates)
    assert len(whole(b"".join(parts))) == pytest.approx(2 * len(SPEECH), abs=3200)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("counted", [0, 4000, 0x7FFFFFFF - 36, 0xFFFFFFFF - 36])
def test_a_wav_whose_header_was_never_completed_is_read_whole(tmp_path, counted):
    soundfile.write(tmp_path / "a.wav", SPEECH, 16000)
    data = bytearray((tmp_path / "a.wav").read_bytes())
    data[4:8], data[40:44] = (n.to_bytes(4, "little") for n in (counted + 36, counted))
    assert len(whole(bytes(data))) == len(SPEECH)


@pytest.mark.parametrize("kind", ["mp3", "m4a", "ogg", "webm", "flac"])
def test_speech_after_damage_keeps_its_time(tmp_path, kind):
    noise = np.random.default_rng(0).normal(0, 0.05, 40 * 16000).astype(np.float32)
    path = encoded(tmp_path / f"a.{kind}", np.concatenate([noise, SPEECH]), 48000, CODECS[kind])
    data = np.fromfile(path, np.uint8)
    data[len(data) // 2 :][: len(data) // 40] = 0
    with pytest.warns(AsrportWarning, match=r"corrupt.* from (1[89]|2[0-3])\.\d to 2\d\.\d s"):
        assert onset(whole(data.tobytes())) == pytest.approx(40, abs=0.1)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "m4a", "webm"])
def test_a_truncated_file_gives_what_it_has_and_says_so(tmp_path, kind):
    path, options = tmp_path / f"a.{kind}", {"movflags": "faststart"}
    data = encoded(path, np.tile(SPEECH, 4), 48000, CODECS[kind], options).read_bytes()
    with pytest.warns(AsrportWarning, match="truncated"):
        assert len(SPEECH) < len(whole(data[: len(data) // 2])) < 3 * len(SPEECH)


def test_the_default_track_is_read_at_the_time_of_the_picture(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        tracks = [container.add_stream("flac", rate=16000, layout="mono") for _ in range(2)]
        tracks[1].disposition = av.stream.Disposition.default
        for track, samples, delay in zip(
            tracks, (SPEECH[::-1].copy(), SPEECH), (0, 3), strict=True
        ):
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.sample_rate, frame.pts = 16000, delay * 16000
            container.mux(track.encode(frame) + track.encode())
    assert onset(whole(tmp_path / "a.mkv")) == pytest.approx(3, abs=0.01)


def test_stereo_in_opposite_phase_does_not_cancel():
    np.testing.assert_array_equal(whole(np.stack([SPEECH, -SPEECH], 1)), SPEECH)


def test_a_pipe_is_read_by_its_path(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    data = encoded(tmp_path / "a.flac", SPEECH, codec="flac").read_bytes()
    threading.Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()
    assert likeness(whole(pipe)) > 60
