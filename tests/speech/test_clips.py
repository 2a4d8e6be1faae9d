"""Lists of clips, as people have them."""

import csv
import gzip
import io
import json
import shutil

import numpy as np
import pyarrow
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from support import models
from support.running import python

from asrport.errors import AudioError
from asrport.speech import folders
from asrport.speech.clips import Clip
from asrport.speech.folders import read_clips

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
        ("m.jsonl", '{"path": "ré c.WAV", "text": "\\ud800"}', "line 1: text holds a lone"),
        ("m.csv", "path,speaker,said\nré c.WAV,1,hi", "line 2: unknown columns: said\\."),
        ("m.csv", "path,text,start_ms\nré c.WAV,hi,500", "line 2: unknown columns: start_ms"),
        ("m.csv", "path,start,end\nré c.WAV,2,1", "line 2: it ends at 1 s"),
        ("m.csv", "name,words\nré c.WAV,one", "line 1: no column"),
    ],
)
def test_a_bad_list_names_the_line(audio, name, text, message):
    audio.with_name(name).write_text(text, "utf-8")
    with pytest.raises(AudioError, match=f"{name}, {message}"):
        [clip.read(16000) for clip in read_clips(audio.with_name(name))]


def test_offset_and_duration(audio):
    part = Clip("a", audio, offset_seconds=0.5, seconds=1)
    rounded = Clip("a", audio, seconds=round(len(SPEECH) / 16000, 2))
    np.testing.assert_array_equal(part.read(16000), SPEECH[8000:24000])
    np.testing.assert_array_equal(rounded.read(16000), SPEECH)


def test_a_folder_with_and_without_scripts(audio, tmp_path, monkeypatch):
    (tmp_path / "deeper").mkdir()
    for name in ("a.WAV", "deeper/a.wav", "._a.wav"):
        shutil.copy(audio, tmp_path / name)
    (tmp_path / "a.txt").write_text("\ufeffسلام\r\nدنیا\r\n", "utf-8")
    assert [(c.name, c.script) for c in read_clips(tmp_path)] == [
        ("a", "سلام دنیا"),
        ("a #2", None),
    ]
    monkeypatch.setattr(folders, "MAX_CLIPS", 1)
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


def cut(**changes):
    source = {"type": "file", "channels": [0], "source": "audio/a.wav"} | changes
    said = [{"start": 0.5, "text": "there"}, {"start": 0, "text": "hello"}]
    fields = {"id": "a", "start": 0.5, "duration": 1, "channel": 0, "type": "MonoCut"}
    return json.dumps(fields | {"supervisions": said, "recording": {"sources": [source]}})


def laid_out(folder, audio, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = audio.read_bytes() if content is None else content
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


# Each form: its files (None is the recording), what is passed, and whether it names a stretch.
CORPORA = {
    "LibriSpeech": ({"1/2/a.flac": None, "1/2/1-2.trans.txt": "a hello there\n"}, ".", False),
    "Kaldi": (
        {"audio/a.wav": None, "data/wav.scp": "a audio/a.wav", "data/text": "a\thello there"},
        "data",
        False,
    ),
    "Kaldi segments": (
        {"r.wav": None, "wav.scp": "r r.wav", "text": "a hello there", "segments": "a r 0.5 1.5"},
        ".",
        True,
    ),
    "Common Voice": (
        {"clips/a.wav": None, "test.tsv": "client_id\tpath\tsentence\nx\ta.wav\thello there"}
        | {"clip_durations.tsv": "clip\tduration[ms]\na.wav\t9"},
        ".",
        False,
    ),
    "Lhotse": (
        {"audio/a.wav": None, "data/cuts.jsonl.gz": gzip.compress(cut().encode())},
        "data",
        True,
    ),
    "UTF-16": (
        {"a.wav": None, "l.txt": "path\ttext\r\na.wav\thello there".encode("utf-16")},
        "l.txt",
        False,
    ),
    **{
        column: (
            {"a.wav": None, "l.csv": f"file,start,end,{column}\na.wav,0.5,1.5,hello there"},
            "l.csv",
            True,
        )
        for column in ("script", "label", "reference")
    },
}


@pytest.mark.parametrize("form", CORPORA)
def test_a_corpus_is_read_with_its_scripts(audio, tmp_path, form):
    files, given, is_stretch = CORPORA[form]
    (clip,) = read_clips(laid_out(tmp_path, audio, files) / given)
    assert (clip.name, clip.script) == ("a", "hello there")
    np.testing.assert_array_equal(clip.read(16000), SPEECH[8000:24000] if is_stretch else SPEECH)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            dict.fromkeys(("dev.tsv", "test.tsv"), "path\tsentence\na.wav\thi"),
            "lists: dev.tsv, test.tsv",
        ),
        ({"wav.scp": "a touch ran |"}, "wav.scp, line 1: this is a command"),
        ({"wav.scp": "r a.wav", "segments": "a other 0 1"}, "segments, line 1: expected"),
        ({"cuts.jsonl": cut(type="command", source="touch ran")}, "line 1: this cut is not"),
    ],
)
def test_a_corpus_that_cannot_be_read_says_why(audio, tmp_path, monkeypatch, files, message):
    monkeypatch.chdir(laid_out(tmp_path, audio, files | {"a.wav": None}))
    with pytest.raises(AudioError, match=message):
        read_clips(tmp_path)
    assert not (tmp_path / "ran").exists()
