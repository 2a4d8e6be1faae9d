"""Subtitles."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrport
from asrport.client.text import Word
from asrport.errors import OptionError
from asrport.use.cues import CueLimits, make_cues


def spoken(text, pace=0.3):
    return [Word(word, n * pace, (n + 1) * pace, 1) for n, word in enumerate(text.split())]


def cue_texts(text, pace=0.3, **limits):
    return [" ".join(cue.lines) for cue in make_cues(spoken(text, pace), CueLimits(**limits))]


def test_both_formats_keep_text_as_text():
    words = [
        Word("Hi.", 0.5, 1, 1),
        Word("<b>&", 3661, 3661.25, 1),
        Word("-->{a}", 3661.25, 3662, 1),
    ]
    assert asrport.to_srt(words) == (
        "1\n00:00:00,500 --> 00:00:01,500\nHi.\n\n2\n01:01:01,000 --> 01:01:02,300\n‹b›& --›❴a❵\n\n"
    )
    assert asrport.to_vtt(words).endswith("01:01:02.300\n&lt;b&gt;&amp; --&gt;{a}\n\n")


def test_titles_and_abbreviations_end_no_cue():
    text = "We met Dr. Smith and Mr. Jones at 5 p.m. on Monday."
    assert cue_texts(text) == [text]
    for width in range(10, 42):
        cues = make_cues(spoken(text, 1), CueLimits(width))
        assert not any(line.endswith(("Dr.", "Mr.")) for cue in cues for line in cue.lines)


@pytest.mark.parametrize(
    "first", ['He said, "We are leaving now."', "मैं आज घर जा रहा हूँ।", "هل أنت ذاهب إلى البيت؟"]
)
def test_a_sentence_ends_its_cue_in_any_script(first):
    assert cue_texts(f"{first} Then the door closed.") == [first, "Then the door closed."]


def test_a_long_sentence_breaks_at_its_clause_and_leaves_no_orphan():
    first = "When the storm had finally passed over the hills,"
    second = "the farmers went out to count their sheep again."
    assert cue_texts(f"{first} {second}") == [first, second]


@given(
    st.lists(st.tuples(st.text("ab.,", min_size=1, max_size=50), st.floats(0, 3), st.floats(0, 9))),
    st.integers(8, 42),
    st.integers(1, 3),
)
def test_cues_keep_every_limit_and_every_letter(rows, width, lines):
    words, now = [], 0.0
    for text, gap, seconds in rows:
        words.append(Word(text, now + gap, now := now + gap + seconds, 1))
    cues = make_cues(words, CueLimits(width, lines))
    shown = "".join(line for cue in cues for line in cue.lines)
    assert shown.replace(" ", "") == "".join(word.text for word in words)
    assert all(len(cue.lines) <= lines and max(map(len, cue.lines)) <= width for cue in cues)
    assert all(0.999 < cue.end - cue.start < 7.001 for cue in cues)
    assert all(a.end <= b.start for a, b in pairwise(cues))


def test_impossible_limits_are_refused():
    with pytest.raises(OptionError, match="shortest"):
        asrport.to_srt([], min_seconds=8)
