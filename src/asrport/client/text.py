"""From emitted tokens to words with times."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import regex

from asrport.contract.graph import Interface
from asrport.contract.model import ENDINGS
from asrport.heads.head import Emission

UNKNOWN = "<unk>"
TURN_GAP_SECONDS = 0.5
# A letter of Chinese or Japanese, or of Thai and its neighbours. A mark stays with its letter.
_UNSPACED = regex.compile(r"(?=\p{Lo})[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]")
# Where a vocabulary lacks it, this is the one letter that can end a Greek word.
_FINAL_SIGMA = regex.compile(rf"(?<=(?=\p{{Ll}})\p{{Greek}}){UNKNOWN}(?!\w)")


@dataclass(frozen=True)
class Word:
    """Times are in seconds. The confidence is that of the word's least certain token.

    A `joined` word has no space before it, as in Chinese and Thai. `channel` counts from 1, and is
    given only where channels were transcribed separately.
    """

    text: str
    start: float
    end: float
    confidence: float
    joined: bool = False
    channel: int | None = None


def join_words(words: Iterable[Word]) -> str:
    """Their text."""
    return "".join(" " * (not word.joined) + word.text for word in words).lstrip()


def turns(words: Iterable[Word]) -> list[list[Word]]:
    """Runs of one channel's words, in order. A run goes on while another speaker talks over it."""
    runs: list[list[Word]] = []
    latest: dict[int | None, list[Word]] = {}
    for word in words:
        run = latest.get(word.channel)
        if not run or (run is not runs[-1] and word.start - run[-1].end > TURN_GAP_SECONDS):
            runs.append([])
            latest[word.channel] = runs[-1]
        latest[word.channel].append(word)
    return runs


@dataclass(frozen=True)
class Transcript:
    """The words of a recording that lasts `seconds`, in the order in which they start."""

    words: tuple[Word, ...]
    seconds: float

    def __iter__(self) -> Iterator[Word]:
        return iter(self.words)

    @property
    def text(self) -> str:
        """All its words. Those of separate channels come in turns: `[1] Hello? [2] Hi.`"""
        if all(word.channel is None for word in self.words):
            return join_words(self.words)
        return " ".join(f"[{turn[0].channel}] {join_words(turn)}" for turn in turns(self.words))


def _piece_bytes(piece: str) -> bytes:
    if regex.fullmatch("<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace("▁", " ").encode()


def is_unspaced(text: str) -> bool:
    """Whether text begins in a script that has no spaces between its words."""
    return bool(_UNSPACED.match(text))


class Speller:
    """Knows how each token is spelt. With `shows_unknown`, an `<unk>` stays in the text."""

    def __init__(self, folder: Path, interface: Interface, shows_unknown: bool = False) -> None:
        listing = (folder / interface.vocabulary_path).read_text("utf-8")
        if interface.vocabulary_path.endswith(".json"):
            pieces = json.loads(listing)["tokens"]
        else:
            pieces = [line.rpartition(" ")[0] for line in listing.split("\n") if line]
        self.spellings = [_piece_bytes(piece) for piece in pieces]
        for index in interface.special_ids:
            if not (shows_unknown and pieces[index] == UNKNOWN):
                self.spellings[index] = b""
        # The kind of each token that ends an utterance.
        self.endings = {index: ENDINGS[p] for index, p in enumerate(pieces) if p in ENDINGS}
        self._lacks_final_sigma = not any("ς" in piece for piece in pieces)
        self.frame_seconds = interface.model.frame_seconds
        self.lead_seconds = interface.model.features.leading_silence_seconds

    def spelling(self, emission: Emission) -> bytes:
        """UTF-8, which may be only part of a character."""
        return self.spellings[emission.token] if emission.spelling is None else emission.spelling

    def text(self, emissions: Iterable[Emission]) -> str:
        """Their text, with single spaces."""
        text = " ".join(b"".join(map(self.spelling, emissions)).decode(errors="replace").split())
        return _FINAL_SIGMA.sub("ς", text) if self._lacks_final_sigma else text

    def _is_unspaced(self, emissions: Sequence[Emission], index: int) -> bool:
        # A character can take up to four tokens of one byte.
        spelt = b"".join(map(self.spelling, emissions[index : index + 4]))
        return bool(self.spelling(emissions[index])) and is_unspaced(spelt.decode(errors="replace"))

    def group(self, emissions: Sequence[Emission]) -> list[list[Emission]]:
        """Emissions by word. In a script without spaces, each token counts as one."""
        groups: list[list[Emission]] = []
        for index, emission in enumerate(emissions):
            if (
                not groups
                or groups[-1][-1].token in self.endings
                or self.spelling(emission).startswith(b" ")
                or (self._is_unspaced(emissions, index) and self.text(groups[-1]))
            ):
                groups.append([])
            groups[-1].append(emission)
        return groups

    def seconds(self, frame: int, start: float, end: float, padding: float = 0) -> float:
        """The time of an encoder frame; see `words`."""
        time = start + frame * self.frame_seconds - self.lead_seconds - padding
        return round(min(max(time, start), end), 3)

    def words(
        self, groups: Sequence[Sequence[Emission]], start: float, end: float, padding: float = 0
    ) -> list[Word]:
        """`start` and `end` bound the audio, which was decoded with `padding` seconds before it."""

        def seconds(frame: int) -> float:
            return self.seconds(frame, start, end, padding)

        words: list[Word] = []
        for group in (group for group in groups if self.text(group)):
            # Punctuation can be emitted long after its word, and must not stretch it.
            spoken = [e for e in group if any(map(str.isalnum, self.text([e])))] or group
            begins, ends = seconds(spoken[0].frame), seconds(spoken[-1].frame + spoken[-1].frames)
            if words and words[-1].end > begins:
                words[-1] = replace(words[-1], end=begins)
            confidence = round(min(emission.probability for emission in spoken), 4)
            joined = self._is_unspaced(group, 0)
            words.append(Word(self.text(group), begins, ends, confidence, joined))
        return words
