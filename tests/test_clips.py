"""Audio and lists of clips, as people have them."""

import csv
import io
import json
import shutil
from types import SimpleNamespace

import av
import numpy as np
import pyarrow
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from support import models
from support.running import python

from asrport.errors import AudioError
from asrport.speech import lists
from asrport.speech.clips import Clip
from asrport.speech.lists import read_clips
from asrport.validate.metrics import snr_db

SPEECH = models.short_clips()[0].read(16000)
READ_DATASET = """
import json, pathlib, sys
from asrport.errors import AudioError
from asrport.speech.sets import find_clips
try:
    clips = find_clips(sys.argv[1], pathlib.Path(sys.argv[2])).clips
except AudioError as error:
    sys.exit(str(error))
print(json.dumps([(clip.name, clip.script, len(clip.read(16000))) for clip in clips]))
"""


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


def encoded(path, samples, rate=16000, codec="libmp3lame", **options):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono", options=options)
        frame = av.AudioFrame.from_ndarray(
            soxr.resample(samples, 16000, rate)[None], "fltp", "mono"
        )
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode())
    return path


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


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a udio é")
    soundfile.write(folder / "ré c.WAV", SPEECH, 16000, "FLOAT")
    return folder / "ré c.WAV"


scripts = st.text(st.sampled_from("abжی\u200cé ,;'\"<|\\"), min_size=1).filter(
    lambda s: s.strip(' "')
)


@given(
    texts=st.lists(scripts, min_size=1, max_size=4),
    form=st.sampled_from(["jsonl", ",", ";", "common voice"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    bom=st.booleans(),
    absolute=st.booleans(),
    blank_lines=st.booleans(),
)
def test_every_form_of_a_list_reads_the_same(
    audio, texts, form, newline, bom, absolute, blank_lines
):
    path = str(audio) if absolute else audio.name
    if form == "jsonl":
        lines = [json.dumps({"audio_filepath": path, "text": t}, ensure_ascii=bom) for t in texts]
    elif form == "common voice":
        lines = ["client_id\tpath\tsentence", *(f"x\t{path}\t{text}" for text in texts)]
    else:
        table = io.StringIO()
        csv.writer(table, delimiter=form).writerows(
            [("File Name", "Transcription"), *((path, t) for t in texts)]
        )
        lines = table.getvalue().splitlines()
    listing = audio.with_name(
        {"jsonl": "list.JSONL", "common voice": "list.tsv"}.get(form, "list.csv")
    )
    listing.write_bytes(("\ufeff" * bom + (newline * (1 + blank_lines)).join(lines)).encode())
    clips = read_clips(listing)
    assert [(clip.path, clip.script) for clip in clips] == [
        (audio, " ".join(t.split())) for t in texts
    ]
    assert len({clip.name for clip in clips}) == len(texts)


@given(st.binary(max_size=60), st.sampled_from(["csv", "jsonl"]))
def test_any_bytes_give_clips_or_a_message(audio, junk, suffix):
    listing = audio.with_name(f"junk.{suffix}")
    listing.write_bytes((b"path,text\n" if suffix == "csv" else b"") + junk)
    with pytest.raises(AudioError, match="junk"):
        [clip.read(16000) for clip in read_clips(listing)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.jsonl", '{"audio_filepath": "ré c.WAV"}\n\n{oops', "line 3: not one JSON"),
        ("m.jsonl", '{"audio_filepath": "gone.wav"}', "line 1: there is no file gone.wav"),
        ("m.jsonl", '{"audio_filepath": "ré c.WAV", "offset": -1}', "line 1: offset"),
        ("m.jsonl", '{"audio_filepath": "ré c.WAV", "offset": 99}', "line 1: .*after 99 s"),
        ("m.csv", "path,text\nré c.WAV,one, two", "line 2: 3 fields"),
        ("m.csv", "name,words\nré c.WAV,one", "line 1: no column"),
    ],
)
def test_a_bad_list_names_the_line(audio, name, text, message):
    audio.with_name(name).write_text(text, "utf-8")
    with pytest.raises(AudioError, match=f"{name}, {message}"):
        [clip.read(16000) for clip in read_clips(audio.with_name(name))]


def test_offset_and_duration(audio):
    np.testing.assert_array_equal(read(audio, offset_seconds=0.5, seconds=1), SPEECH[8000:24000])
    np.testing.assert_array_equal(read(audio, seconds=round(len(SPEECH) / 16000, 2)), SPEECH)


def test_a_folder_with_and_without_scripts(audio, tmp_path, monkeypatch):
    (tmp_path / "deeper").mkdir()
    for name in ("a.WAV", "deeper/a.wav", "._a.wav"):
        shutil.copy(audio, tmp_path / name)
    (tmp_path / "a.txt").write_text("\ufeffسلام\r\nدنیا\r\n", "utf-8")
    assert [(c.name, c.script) for c in read_clips(tmp_path)] == [
        ("a", "سلام دنیا"),
        ("a #2", None),
    ]
    monkeypatch.setattr(lists, "MAX_CLIPS", 1)
    with pytest.raises(AudioError, match="limit of 1 clips"):
        read_clips(tmp_path)


@pytest.mark.parametrize("layout", ["folder", "parquet", "outside"])
def test_hub_data_sets(hub, audio, tmp_path, layout):
    listed = audio if layout == "outside" else "one.wav"
    files = {
        "test/one.wav": audio.read_bytes(),
        "test/metadata.csv": f"file_name,text\n{listed},hi".encode(),
    }
    if layout == "parquet":
        rows = [{"audio": {"bytes": audio.read_bytes(), "path": "one.wav"}, "sentence": "hi"}]
        parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "t.parquet")
        files = {"data/test-0.parquet": (tmp_path / "t.parquet").read_bytes()}
    hub.host("datasets/some/speech", files)
    arguments = ("-c", READ_DATASET, "hf://datasets/some/speech", tmp_path)
    result = python(*arguments, env=hub.environment, ok=layout != "outside")
    if layout == "outside":
        assert "outside the data set" in result.stderr
    else:
        assert json.loads(result.stdout) == [["one", "hi", len(SPEECH)]]
