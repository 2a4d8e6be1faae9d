"""Joins the words of two stretches of audio that overlap, with none lost and none twice."""

from collections.abc import Sequence
from dataclasses import replace

from asrport.client.text import Word

# How far the start of one word can differ between two hearings.
SAME_WORD_SECONDS = 0.25


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2


def is_same(one: Word, other: Word) -> bool:
    """Whether two hearings mean the same word, whatever its case and punctuation."""
    letters = ("".join(filter(str.isalnum, word.text.casefold())) for word in (one, other))
    return abs(one.start - other.start) <= SAME_WORD_SECONDS and len(set(letters)) == 1


def following(last: Word, words: Sequence[Word]) -> list[Word]:
    """Those of `words` that come after `last`, which is from another hearing of the same audio."""
    if same := [index for index, word in enumerate(words) if is_same(last, word)]:
        later = list(words[min(same, key=lambda i: abs(words[i].start - last.start)) + 1 :])
    else:
        later = [word for word in words if word.start > _middle(last) and _middle(word) >= last.end]
    return [
        replace(word, start=max(word.start, last.end), end=max(word.end, last.end))
        for word in later
    ]


def spliced(before: Sequence[Word], after: Sequence[Word], seam: float) -> list[Word]:
    """`before` up to about `seam` seconds, then `after`. Best is a word that both have heard."""
    shared = [i for i, word in enumerate(before) if any(is_same(word, other) for other in after)]
    if shared:
        kept = list(before[: min(shared, key=lambda i: abs(before[i].end - seam)) + 1])
    else:
        kept = [word for word in before if _middle(word) < seam]
    return kept + following(kept[-1], after) if kept else list(after)
