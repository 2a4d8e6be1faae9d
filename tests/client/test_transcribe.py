"""Using a bundle."""

import json
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from support import models
from support.running import HEAVY, cli

import asrport
from asrport.client.segments import split_at_pauses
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


@pytest.mark.parametrize("length", [0, 1, 160, 16000])
def test_nothing_gives_no_words(recognizer, length):
    assert recognizer.transcribe(np.zeros(length, np.float32)).words == ()


@pytest.mark.parametrize(
    "audio",
    [np.full(999, np.inf), np.zeros((2, 999)), np.array(["a"]), (np.zeros(999), 16000), b"pcm"],
)
def test_bad_arrays_are_refused(recognizer, audio):
    with pytest.raises(AudioError):
        recognizer.transcribe(audio)


@given(st.lists(st.integers(0, 3000), max_size=8), st.integers(400, 2000))
def test_pieces_are_the_whole_audio_and_fit(sizes, longest):
    blocks = [np.random.default_rng(size).standard_normal(size) for size in sizes]
    pieces = list(split_at_pauses(blocks, 1000, longest))
    assert all(0 < len(piece) <= longest for piece in pieces)
    np.testing.assert_array_equal(np.concatenate([[], *pieces]), np.concatenate([[], *blocks]))


def test_cuts_fall_in_pauses():
    speech = np.random.default_rng(0).standard_normal((20, 7000))
    speech[:, -500:] *= 0.01
    cuts = np.cumsum([len(piece) for piece in split_at_pauses([speech.ravel()], 1000, 30_000)])
    assert len(cuts) > 4
    assert all(cut % 7000 > 6500 for cut in cuts[:-1])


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
        assert minutes * 60 - 10.5 <= found.words[0].start < found.words[-1].end <= minutes * 60 - 6
    assert peaks[1] < 1.3 * peaks[0]


def test_digits_lone_boundaries_and_special_pieces(recognizer):
    pieces = ["▁a", "▁", "7", "<unk>", "7", "▁", "ж", "é", "▁"]
    emissions = [Emission(models.PIECES.index(p), frame, 1, 0.9) for frame, p in enumerate(pieces)]
    speller = recognizer.speller
    assert speller.words(speller.group(emissions), 100, 200) == [
        Word("a", 100, 100.04, 0.9),
        Word("77", 100.08, 100.2, 0.9),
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
    assert asrport.to_srt(words).split("\n")[2::4] == ["今日は。", "晴 ok です"]


def test_subtitles():
    words = [Word("Hi.", 0.5, 1, 1), Word("<b>&", 3661, 3661.25, 1), Word("-->", 3661.25, 3662, 1)]
    assert asrport.to_srt(words) == (
        "1\n00:00:00,500 --> 00:00:01,000\nHi.\n\n2\n01:01:01,000 --> 01:01:02,000\n‹b›& --›\n\n"
    )
    assert asrport.to_vtt(words).endswith(
        "01:01:01.000 --> 01:01:02.000\n&lt;b&gt;&amp; --&gt;\n\n"
    )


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
    with pytest.raises(OptionError, match="--streaming"):
        recognizer.stream()
