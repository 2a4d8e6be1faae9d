"""A transcript as SRT or WebVTT."""

import html
from collections.abc import Iterable, Iterator

from asrport.client.text import Word, join_words

MAX_CUE_CHARACTERS, MAX_CUE_SECONDS, MAX_GAP_SECONDS = 80, 7.0, 1.0


def _cues(words: Iterable[Word]) -> Iterator[list[Word]]:
    cue: list[Word] = []
    for word in words:
        if cue and (
            cue[-1].text.endswith((".", "?", "!", "؟", "。", "？", "！"))
            or word.start - cue[-1].end > MAX_GAP_SECONDS
            or word.end - cue[0].start > MAX_CUE_SECONDS
            or sum(len(w.text) + 1 for w in cue) + len(word.text) > MAX_CUE_CHARACTERS
        ):
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _clock(seconds: float, separator: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{separator}{milliseconds:03}"


def _blocks(words: Iterable[Word], separator: str) -> Iterator[tuple[str, str]]:
    for cue in _cues(words):
        end = max(cue[-1].end, cue[0].start + 0.001)
        times = f"{_clock(cue[0].start, separator)} --> {_clock(end, separator)}"
        yield times, join_words(cue)


def to_srt(words: Iterable[Word]) -> str:
    """SRT has no escapes, so angle brackets, which players take for tags, become lookalikes."""
    plain = str.maketrans("<>", "‹›")
    blocks = enumerate(_blocks(words, ","), 1)
    return "".join(
        f"{number}\n{times}\n{text.translate(plain)}\n\n" for number, (times, text) in blocks
    )


def to_vtt(words: Iterable[Word]) -> str:
    blocks = (
        f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _blocks(words, ".")
    )
    return "WEBVTT\n\n" + "".join(blocks)
