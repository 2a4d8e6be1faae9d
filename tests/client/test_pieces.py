"""Cutting, hearing again, joining and live text, with a model whose faults are scripted."""

from dataclasses import dataclass, field
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import models

from asrport.client.hearing import Listener
from asrport.client.seams import spliced
from asrport.client.segments import Piece, split_at_pauses
from asrport.client.streams import PauseStream, WindowStream
from asrport.client.text import Word

RATE = 1000
# A word every 0.4 s, with a silence of 20 s after each 30 s.
SPOKEN = [Word(f"w{n}", n * 0.4, n * 0.4 + 0.3, 1) for n in range(1, 600) if n % 125 < 75]


def heard_between(start, stop, shift=0.0):
    """As a model would: words at the edges come out wrong, and times wobble."""
    return [
        Word(
            w.text if start + 0.2 < w.start < stop - 0.7 else "edge",
            w.start + shift,
            w.end + shift,
            1,
        )
        for w in SPOKEN
        if start < w.end and w.start < stop
    ]


def texts(words):
    return [word.text for word in words]


@given(st.lists(st.integers(0, 3000), max_size=8), st.integers(400, 4000))
def test_pieces_cover_the_audio_and_fit_however_it_comes(sizes, longest):
    blocks = [np.random.default_rng(size).standard_normal(size) * (size % 3) for size in sizes]
    samples, pieces = np.concatenate([[], *blocks]), list(split_at_pauses(blocks, RATE, longest))
    assert all(0 < len(piece.samples) <= longest for piece in pieces)
    assert all(np.array_equal(p.samples, samples[p.start : p.stop]) for p in pieces)
    assert all(a.start < b.start <= a.stop for a, b in pairwise(pieces))
    assert max((piece.stop for piece in pieces), default=0) == len(samples)
    at_once = split_at_pauses([samples], RATE, longest)
    assert [piece.start for piece in at_once] == [piece.start for piece in pieces]


def test_cuts_fall_in_pauses_and_only_other_cuts_overlap():
    speech = np.random.default_rng(0).standard_normal((20, 7000))
    assert all(a.stop - b.start == 3000 for a, b in pairwise(split_at_pauses(speech, RATE, 20_000)))
    speech[:, -500:] *= 0.01
    pieces = list(split_at_pauses(speech, RATE, 20_000))
    assert len(pieces) > 6
    assert all(a.stop == b.start and a.stop % 7000 > 6500 for a, b in pairwise(pieces))


def test_a_long_silence_is_a_piece_of_its_own():
    speech = np.random.default_rng(0).standard_normal(15_000)
    speech[4000:10_000] *= 0.01
    assert [piece.stop for piece in split_at_pauses([speech], RATE, 20_000)] == [4360, 9640, 15_000]


@given(st.floats(5, 25), st.floats(-0.2, 0.2))
def test_a_seam_loses_no_word_and_repeats_none(seam, shift):
    joined = spliced(heard_between(0, seam + 1.5), heard_between(seam - 1.5, 40, shift), seam)
    assert texts(joined) == texts(SPOKEN[:74])
    assert all(a.end <= b.start for a, b in pairwise(joined))


@dataclass
class ScriptedListener:
    rate: int = RATE
    longest: int = 20 * RATE
    framings: tuple = ()
    seconds: list = field(default_factory=list)

    def hear(self, piece):
        self.seconds.append(len(piece.samples) / RATE)
        return heard_between(piece.start / RATE, piece.stop / RATE, len(self.seconds) % 3 * 0.04)

    def has_voice(self, piece):
        return False


@pytest.mark.parametrize("size", [100, 1700, 100_000])
def test_live_words_are_right_and_come_soon_from_a_bounded_window(size):
    listener, words = ScriptedListener(), []
    stream = WindowStream(listener)
    for _ in range(300_000 // size):
        fresh = stream.feed(np.zeros(size, np.float32))
        assert all(stream.seconds - word.end < 5.5 + size / RATE for word in fresh)
        assert words or fresh or stream.partial or stream.seconds < 1.5
        words += fresh
    assert texts(words + stream.finish()) == texts(SPOKEN)
    assert max(listener.seconds) <= min(20, 11 + size / RATE)


@dataclass
class LoudnessListener(ScriptedListener):
    """Its one word for a piece is the number of loud samples in it."""

    def hear(self, piece):
        assert len(piece.samples) <= self.longest
        loud = int(np.count_nonzero(piece.samples))
        return [Word(str(loud), piece.start / RATE, piece.stop / RATE, 1)] * bool(loud)


@given(st.lists(st.integers(100, 45_000), min_size=1, max_size=6), st.integers(300, 50_000))
def test_a_stream_without_times_settles_each_sample_once(stretches, size):
    sounds = [np.resize([0.5, -0.5], n) * (index % 2 == 0) for index, n in enumerate(stretches)]
    audio, stream, words = np.concatenate(sounds), PauseStream(LoudnessListener()), []
    for start in range(0, len(audio), size):
        words += stream.feed(audio[start : start + size])
    assert sum(map(int, texts(words + stream.finish()))) == np.count_nonzero(audio)


ENGINE = SimpleNamespace(head=SimpleNamespace(has_times=True))


class SkippingListener(Listener):
    """Hears only the first two seconds of a piece, and nothing in a short one without padding."""

    rate = 16000

    def _decode(self, piece, framing):
        start, stop = piece.start / self.rate, piece.stop / self.rate
        is_heard = framing.padding or stop - start > 3
        return [Word(f"{start:.0f}", start, min(start + 2, stop), 1)] if is_heard else []


def test_voice_without_words_is_heard_again_and_silence_is_not():
    listener, speech = (
        SkippingListener(ENGINE, *[None] * 3, 10**6),
        np.tile(models.short_clips()[0].read(16000), 2)[:88_000],
    )
    assert texts(listener.hear(Piece(speech, 16000))) == ["1", "3", "5"]
    quiet = np.random.default_rng(0).normal(0, 1e-3, 48_000).astype(np.float32)
    assert texts(listener.hear(Piece(np.concatenate([speech[:32_000], quiet]), 0))) == ["0"]


class ChoosyListener(SkippingListener):
    """Hears nothing in a piece of over four seconds."""

    def _decode(self, piece, framing):
        start, stop = piece.start / self.rate, piece.stop / self.rate
        return [Word("word", start, stop, 1)] if stop - start < 4 else []


def test_a_piece_that_gives_nothing_is_heard_in_halves():
    speech = models.short_clips()[0].read(16000)
    first, second = ChoosyListener(ENGINE, *[None] * 3, 10**6).hear(Piece(speech, 0))
    assert (first.start, first.end, second.end) == (0, second.start, len(speech) / 16000)
