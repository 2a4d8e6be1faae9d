"""A transcript as SRT or WebVTT."""

import html
from collections.abc import Iterable
from typing import TypedDict, Unpack

from asrport.client.text import Word
from asrport.use.cues import Cue, CueLimits, make_cues

# SRT has no escapes. Players take these for tags, so they become lookalikes.
_SRT_LOOKALIKES = str.maketrans("<>{}\\", "‹›❴❵＼")


class Limits(TypedDict, total=False):
    """The fields of `CueLimits`."""

    max_line_characters: int
    max_lines: int
    min_seconds: float
    max_seconds: float


def _clock(seconds: float, separator: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{separator}{milliseconds:03}"


def _block(cue: Cue, separator: str, lines: Iterable[str]) -> str:
    times = f"{_clock(cue.start, separator)} --> {_clock(cue.end, separator)}"
    return "\n".join([times, *lines, "\n"])


def to_srt(words: Iterable[Word], **limits: Unpack[Limits]) -> str:
    """By default a cue has at most two lines of 42 characters, and lasts 1 to 7 s."""
    return "".join(
        f"{number}\n" + _block(cue, ",", (line.translate(_SRT_LOOKALIKES) for line in cue.lines))
        for number, cue in enumerate(make_cues(words, CueLimits(**limits)), 1)
    )


def to_vtt(words: Iterable[Word], **limits: Unpack[Limits]) -> str:
    """As `to_srt`, for browsers."""
    return "WEBVTT\n\n" + "".join(
        _block(cue, ".", (html.escape(line, quote=False) for line in cue.lines))
        for cue in make_cues(words, CueLimits(**limits))
    )
