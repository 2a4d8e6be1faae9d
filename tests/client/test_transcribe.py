"""Using a bundle."""

import io
import json
import select
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr
from support import models
from support.media import CODECS, encoded
from support.running import HEAVY, cli

import asrport
from asrport.client.graphs import Engine
from asrport.client.text import Speller, Word, join_words
from asrport.errors import AudioError, OptionError
from asrport.heads.head import Emission

CLIP = models.short_clips()[0]
TEXT = "please leave the parcel with my neighbour if nobody answers the door"


@pytest.fixture(scope="module")
def recognizer(bundle):
    return asrport.Recognizer(bundle("trained"))


def test_files_and_arrays_give_the_same_words(recognizer):
    samples, found = CLIP.read(16000), recognizer.transcribe(CLIP.path)
    assert (found.text, found.seconds) == (TEXT, len(samples) / 16000)
    assert all(a.start <= a.end <= b.start for a, b in pairwise(found.words))
    assert all(0.5 < word.confidence <= 1 for word in found.words)
    pcm = (samples * 32767).astype(np.int16)
    for audio in (samples, pcm, np.stack([pcm, pcm], 1), samples.astype(np.float64)):
        assert recognizer.transcribe(audio).text == TEXT
    assert (
        recognizer.transcribe(soxr.resample(samples, 16000, 48000), 48000).seconds == found.seconds
    )


def test_bytes_files_blocks_and_lists_give_the_same_words(recognizer):
    data, samples = CLIP.path.read_bytes(), CLIP.read(16000)
    with CLIP.path.open("rb") as file:
        forms = [data, io.BytesIO(data), file, iter(np.array_split(samples, 7)), samples]
        assert [found.text for found in recognizer.transcribe(forms)] == [TEXT] * 5


def test_the_text_does_not_depend_on_the_threads_and_loads_once(bundle, monkeypatch):
    threads_of_loads = []

    def counted(*arguments):
        threads_of_loads.append(arguments[-1])
        return Engine(*arguments)

    folder = bundle("trained")
    monkeypatch.setattr("asrport.client.recognizer.Engine", counted)
    samples = np.concatenate([clip.read(16000) for clip in models.short_clips() * 6])
    one, three = (
        asrport.Recognizer(folder, threads=n, preload=False).transcribe(samples) for n in (1, 3)
    )
    assert len(one.words) > 20
    assert one == three
    assert threads_of_loads == [1, 1]  # three pieces side by side, each on one thread
    asrport.Recognizer(folder, threads=3, preload=False).transcribe(samples[:16000])
    asrport.Recognizer(folder, threads=2)
    assert threads_of_loads[2:] == [3, 2]


@pytest.mark.parametrize("has_clicks", [False, True])
def test_noise_gives_no_words_although_the_model_hears_some(recognizer, has_clicks):
    noise = np.random.default_rng(0).normal(0, 1e-3, 24_000).astype(np.float32)
    noise[[3000, -3000]] += 0.5 * has_clicks
    assert recognizer.engine.recognize(*recognizer.front_end(noise))[1].emissions
    assert recognizer.transcribe(noise).words == ()


def test_separate_channels_are_told_apart(recognizer):
    other = models.short_clips()[3].read(16000)
    left = CLIP.read(16000)
    right = np.resize(other, len(left))
    found = recognizer.transcribe(np.stack([left, right], 1), channels="separate")
    assert join_words(word for word in found if word.channel == 1) == TEXT
    assert join_words(w for w in found if w.channel == 2) == recognizer.transcribe(right).text
    assert f"[1] {TEXT}" in found.text


@pytest.mark.parametrize("length", [0, 1, 160, 16000])
def test_nothing_gives_no_words(recognizer, length):
    assert recognizer.transcribe(np.zeros(length, np.float32)).words == ()


@pytest.mark.parametrize(
    "audio",
    [
        np.full(999, np.inf),
        np.zeros((2, 999)),
        np.array(["a"]),
        (np.zeros(999), 16000),
        b"pcm",
        io.StringIO(),
    ],
)
def test_bad_arrays_are_refused(recognizer, audio):
    with pytest.raises(AudioError):
        recognizer.transcribe(audio)


def test_long_audio_has_right_offsets_and_flat_memory(recognizer, tmp_path):
    peaks = []
    for minutes in (2, 8):
        samples = np.zeros(minutes * 60 * 16000, np.float32)
        samples[-10 * 16000 :][: len(CLIP.read(16000))] = CLIP.read(16000)
        soundfile.write(tmp_path / "long.wav", samples, 16000)
        tracemalloc.start()
        found = recognizer.transcribe(tmp_path / "long.wav")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert found.seconds == minutes * 60
        assert (
            minutes * 60 - 10.5 <= found.words[0].start < found.words[-1].end <= minutes * 60 - 4.5
        )
    assert peaks[1] < 1.3 * peaks[0]


def test_digits_lone_boundaries_and_special_pieces(recognizer):
    pieces = ["▁a", "▁", "7", "<unk>", "7", "▁", "ж", "é", "▁"]
    emissions = [Emission(models.PIECES.index(p), frame, 1, 0.9) for frame, p in enumerate(pieces)]
    speller = recognizer.speller
    assert speller.words(speller.group(emissions), 100, 200) == [
        Word("a", 100, 100.04, 0.9),
        Word("7<unk>7", 100.08, 100.2, 0.9),
        Word("жé", 100.24, 100.32, 0.9),
    ]


def test_chinese_and_japanese_have_times_by_token_and_gain_no_spaces(recognizer, tmp_path):
    pieces = ["▁", "今日", "は", "。", "<0xE6>", "<0x99>", "<0xB4>", "▁ok", "▁", "です"]
    (tmp_path / "tokens.json").write_text(json.dumps({"tokens": pieces}))
    speller = Speller(tmp_path, replace(recognizer.interface, special_ids=()))
    emissions = [Emission(token, token, 1, 1) for token in range(len(pieces))]
    words = speller.words(speller.group(emissions), 0, 1)
    assert [word.text for word in words] == ["今日", "は。", "晴", "ok", "です"]
    assert [word.start for word in words] == [0.04, 0.08, 0.16, 0.28, 0.36]
    assert join_words(words) == speller.text(emissions) == "今日は。晴 ok です"


def spelt(recognizer, tmp_path, pieces):
    (tmp_path / "tokens.json").write_text(json.dumps({"tokens": pieces}))
    speller = Speller(tmp_path, replace(recognizer.interface, special_ids=()))
    emissions = [Emission(token, token, 1, 1) for token in range(len(pieces))]
    return [word.text for word in speller.words(speller.group(emissions), 0, 1)]


def test_thai_has_times_by_token_and_keeps_its_marks(recognizer, tmp_path):
    assert spelt(recognizer, tmp_path, ["▁สว", "ัส", "ดี", "ครับ"]) == ["สวัส", "ดี", "ครับ"]


def test_a_missing_final_sigma_is_restored_and_any_other_gap_is_shown(recognizer, tmp_path):
    pieces = ["▁λόγο", "<unk>", ".", "▁α", "<unk>", "β", "▁caf", "<unk>"]
    assert spelt(recognizer, tmp_path, pieces) == ["λόγος.", "α<unk>β", "caf<unk>"]


def test_one_bad_file_does_not_stop_the_rest(bundle, tmp_path):
    (tmp_path / "bad é.wav").write_bytes(b"junk")
    files = (CLIP.path, tmp_path / "bad é.wav", CLIP.path)
    options = {"without": f"{HEAVY},huggingface_hub,pydantic", "env": {"LC_ALL": "C"}, "ok": False}
    result = cli("transcribe", bundle("trained"), *files, **options)
    assert result.stdout == f"{TEXT}\n\n{TEXT}\n"
    assert "bad é.wav" in result.stderr


def test_json_and_standard_input(bundle, tmp_path):
    (tmp_path / "raw").write_bytes((CLIP.read(16000) * 32767).astype("<i2").tobytes())
    with (tmp_path / "raw").open("rb") as raw:
        lines = cli(
            "transcribe", bundle("trained"), "-", CLIP.path, "--format", "json", stdin=raw
        ).stdout
    for found in map(json.loads, lines.splitlines()):
        assert found["text"] == " ".join(word["text"] for word in found["words"]) == TEXT
    assert len(lines.splitlines()) == 2


def test_absent_choices_are_errors(bundle, recognizer):
    with pytest.raises(OptionError, match=r"It has: .*CPUExecutionProvider"):
        asrport.Recognizer(bundle("trained"), provider="nonesuch")
    with pytest.raises(OptionError, match="It has: fp32, fp16"):
        asrport.Recognizer(bundle("trained"), "int8")
    with pytest.raises(OptionError, match="mix or separate"):
        recognizer.transcribe(CLIP.path, channels="both")


@pytest.mark.parametrize("form", ["raw", "mp3", "m4a", "wav"])
def test_standard_input_takes_samples_or_a_file(bundle, recognizer, tmp_path, form):
    samples, path = CLIP.read(16000), tmp_path / f"a.{form}"
    if form == "raw":
        # Its first sample, 0xFF 0xFB, is how an MP3 starts.
        path.write_bytes(b"\xff\xfb" + (samples[1:] * 32767).astype("<i2").tobytes())
    else:
        encoded(path, samples, codec=CODECS[form], container={"id3v2_version": "0"})
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as pipe:
        # In a pipe, an MP3 keeps the padding at its end.
        audio = {"raw": samples, "mp3": pipe.stdout}.get(form, path)
        expected = recognizer.transcribe(audio)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as pipe:
        heard = cli("transcribe", bundle("trained"), "-", "--format", "json", stdin=pipe.stdout)
    assert json.loads(heard.stdout)["text"] == expected.text != ""
    assert json.loads(heard.stdout)["seconds"] == pytest.approx(len(samples) / 16000, abs=0.1)


def test_partial_text_comes_while_standard_input_is_still_open(bundle):
    command = [sys.executable, "-m", "asrport", "transcribe", bundle("trained"), "-", "--partial"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.write((CLIP.read(16000)[:28_000] * 32767).astype("<i2").tobytes())
        child.stdin.flush()
        assert select.select([child.stdout], [], [], 60)[0]
        first = json.loads(child.stdout.readline())
        child.stdin.close()
        child.stdout.read()
    assert first["partial"]
    assert child.returncode == 0


def test_a_folder_is_mirrored_and_what_is_done_is_skipped(bundle, tmp_path):
    for name in ("a.opus", "a.ogg", "deep/b.opus", ".hidden/c.opus", "notes.txt"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CLIP.path, tmp_path / "in" / name)
    out = tmp_path / "out"
    (out / "deep").mkdir(parents=True)
    (out / "deep/b.txt").write_text("corrected")
    result = cli("transcribe", bundle("trained"), tmp_path / "in", "--out-dir", out)
    written = {p.relative_to(out).as_posix(): p.read_text() for p in out.rglob("*.*")}
    assert written == {
        "a.opus.txt": f"{TEXT}\n",
        "a.ogg.txt": f"{TEXT}\n",
        "deep/b.txt": "corrected",
    }
    assert "Skipping 1 of 3" in result.stderr


def test_a_phrase_file_gives_its_capitals(bundle, tmp_path):
    (tmp_path / "phrases").write_bytes("My  Neighbour\r\n\r\nDOOR\r\nThe Park\r\n".encode("utf-16"))
    heard = cli("transcribe", bundle("trained"), CLIP.path, "--phrases", tmp_path / "phrases")
    assert heard.stdout == "please leave the parcel with My Neighbour if nobody answers the DOOR\n"
