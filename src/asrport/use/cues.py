"""Groups words into subtitle cues.

Each place between two words has a cost as a break, and each cue a cost for its shape. Dynamic
programming finds the cues with the least total cost.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import regex

from asrport.client.text import Word, join_words
from asrport.errors import OptionError

# Closing quotation marks and brackets may follow either.
_SENTENCE_END = regex.compile(r"[\p{Sentence_Break=STerm}\p{Sentence_Break=ATerm}…]\p{SB=Close}*$")
_CLAUSE_END = regex.compile(r"[\p{Sentence_Break=SContinue};؛]\p{SB=Close}*$")
# Titles in the languages of Parakeet v3, and initials. "I." more often ends a sentence.
_TITLE = regex.compile(
    r"\p{SB=Close}*(?:(?i:mrs?|ms|mx|dr|dra|drs|prof|st|rev|fr|sr|sra|srta|gen|col|capt|lt|sgt|hon"
    r"|mme|mlle|hr|dott|sig|ing|mgr|dhr|mevr|dl|dna|др|проф|г-н|г-жа|κ)|(?!I)\p{Lu})\.$"
)
# Costs are relative to that of one more cue.
_BREAK_IN_CLAUSE, _BREAK_AT_CLAUSE, _BREAK_AFTER_TITLE = 5.0, 1.5, 1000.0
_SENTENCE_END_INSIDE, _SPEAKER_CHANGE_INSIDE, _TOO_BRIEF = 3.0, 20.0, 100.0
_PAUSE_SECONDS, _LONG_PAUSE_SECONDS = 0.5, 1.5
# Readers need a cue to stay a little after its last word.
_LINGER_SECONDS = 0.3


@dataclass(frozen=True)
class CueLimits:
    """A line's characters, a cue's lines, and how long it is shown."""

    max_line_characters: int = 42
    max_lines: int = 2
    min_seconds: float = 1.0
    max_seconds: float = 7.0

    def __post_init__(self) -> None:
        if min(self.max_line_characters, self.max_lines) < 1:
            raise OptionError("A cue needs at least one line of one character.")
        if not 0 <= self.min_seconds <= self.max_seconds or not 0.1 <= self.max_seconds <= 60:
            raise OptionError(
                "A cue's longest time must be 0.1 to 60 s, and not below its shortest."
            )


@dataclass(frozen=True)
class Cue:
    """Lines that are shown from `start` to `end` seconds."""

    start: float
    end: float
    lines: tuple[str, ...]


def _ends_sentence(word: Word, following: Word) -> bool:
    """As in Unicode's rules, a full stop before lower case ends nothing."""
    goes_on = word.text.endswith(".") and following.text[:1].islower()
    return bool(_SENTENCE_END.search(word.text)) and not goes_on and not _TITLE.match(word.text)


def _break_cost(word: Word, following: Word) -> float:
    if _TITLE.match(word.text):
        return _BREAK_AFTER_TITLE
    if _ends_sentence(word, following) or word.channel != following.channel:
        return 0
    cost = _BREAK_AT_CLAUSE if _CLAUSE_END.search(word.text) else _BREAK_IN_CLAUSE
    # A short word, such as an article, leans on the next one.
    cost += word.text.isalpha() and len(word.text) <= 3 and not word.joined
    return cost / (1 + 2 * max(0, following.start - word.end) / _PAUSE_SECONDS)


def _joining_cost(word: Word, following: Word) -> float:
    return (
        _SENTENCE_END_INSIDE * _ends_sentence(word, following)
        + _SPEAKER_CHANGE_INSIDE * (word.channel != following.channel)
        + _SPEAKER_CHANGE_INSIDE * (following.start - word.end > _LONG_PAUSE_SECONDS)
    )


class _Layout:
    """A transcript's words, and what it costs to break before each."""

    def __init__(self, words: Sequence[Word], limits: CueLimits) -> None:
        self.words, self.limits = words, limits
        self.breaks = [0.0, *(_break_cost(*pair) for pair in pairwise(words)), 0.0]
        self.joins = [0.0, *accumulate(_joining_cost(*pair) for pair in pairwise(words))]
        self.offsets = [0, *accumulate(len(word.text) + (not word.joined) for word in words)]

    def width(self, first: int, stop: int) -> int:
        return self.offsets[stop] - self.offsets[first] - (not self.words[first].joined)

    def wrapped(self, first: int, stop: int, lines: int) -> tuple[float, list[int]]:
        """The cost of the best wrapping, infinite if none fits, and where each line stops."""
        limit = self.limits.max_line_characters
        if self.width(first, stop) <= limit:
            return 0, [stop]
        best: tuple[float, list[int]] = (math.inf, [])
        even = self.width(first, stop) / math.ceil(self.width(first, stop) / (limit + 1))
        for cut in range(first + 1, stop if lines > 1 else first):
            if self.width(first, cut) > limit:
                break
            if even / 2 <= self.width(first, cut) or self.width(first, cut + 1) > limit:
                cost, stops = self.wrapped(cut, stop, lines - 1)
                cost += self.breaks[cut] / 5 + 2 * abs(self.width(first, cut) - even) / limit
                best = min(best, (cost, [cut, *stops]))
        return best

    def cue_cost(self, first: int, stop: int) -> float:
        words, limits = self.words, self.limits
        room = (words[stop].start if stop < len(words) else math.inf) - words[first].start
        fill = self.width(first, stop) / (limits.max_line_characters * limits.max_lines)
        return (
            1
            + self.wrapped(first, stop, limits.max_lines)[0]
            + self.breaks[stop]
            + self.joins[stop - 1]
            - self.joins[first]
            + _TOO_BRIEF * (room < limits.min_seconds)
            + 2 * (1 - fill) ** 2
        )

    def best_stops(self) -> list[int]:
        """The index after each cue's last word."""
        words, limits = self.words, self.limits
        most = (limits.max_line_characters + 1) * limits.max_lines
        # For the first n words: the least cost, and where the last of their cues starts.
        best = [(0.0, 0)]
        for stop in range(1, len(words) + 1):
            options: list[tuple[float, int]] = []
            for first in range(stop - 1, -1, -1):
                seconds = words[stop - 1].end - words[first].start
                if options and (seconds > limits.max_seconds or self.width(first, stop) > most):
                    break
                options.append((best[first][0] + self.cue_cost(first, stop), first))
            best.append(min(options))
        stops = [len(words)]
        while best[stops[-1]][1]:
            stops.append(best[stops[-1]][1])
        return stops[::-1]


def _fitting(word: Word, limit: int) -> list[Word]:
    """A word that is longer than a line, cut into parts that share its time."""
    text = " ".join(word.text.split())
    parts = [text[at : at + limit] for at in range(0, len(text), limit)]
    step = (word.end - word.start) / max(len(parts), 1)
    return [
        Word(part, start, start + step, word.confidence, word.joined or index > 0, word.channel)
        for index, part in enumerate(parts)
        for start in [word.start + index * step]
    ]


def make_cues(words: Iterable[Word], limits: CueLimits) -> list[Cue]:
    """Cues in order, which never overlap and keep within the limits."""
    fitted = [part for word in words for part in _fitting(word, limits.max_line_characters)]
    if not fitted:
        return []
    layout, cues, shown_until = _Layout(fitted, limits), [], 0.0
    for first, stop in pairwise([0, *layout.best_stops()]):
        stops = layout.wrapped(first, stop, limits.max_lines)[1]
        lines = tuple(join_words(fitted[a:b]) for a, b in pairwise([first, *stops]))
        start = max(fitted[first].start, shown_until)
        following = fitted[stop].start if stop < len(fitted) else math.inf
        end = min(fitted[stop - 1].end + _LINGER_SECONDS, following, start + limits.max_seconds)
        # Where speech is too fast for that, the next cue waits.
        shown_until = max(end, start + max(limits.min_seconds, 0.001))
        cues.append(Cue(start, shown_until, lines))
    return cues
