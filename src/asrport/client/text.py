"""From emitted tokens to words with times."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asrport.contract.graph import Interface
from asrport.heads.head import Emission


@dataclass(frozen=True)
class Word:
    """Times are in seconds. The confidence is that of the word's least certain token.

    A `joined` word has no space before it, as in Chinese and Japanese.
    """

    text: str
    start: float
    end: float
    confidence: float
    joined: bool = False


def join_words(words: Iterable[Word]) -> str:
    return "".join(" " * (not word.joined) + word.text for word in words).lstrip()


@dataclass(frozen=True)
class Transcript:
    words: tuple[Word, ...]
    seconds: float

    def __iter__(self) -> Iterator[Word]:
        return iter(self.words)

    @property
    def text(self) -> str:
        return join_words(self.words)


def _piece_bytes(piece: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace("▁", " ").encode()


class Speller:
    def __init__(self, folder: Path, interface: Interface) -> None:
        listing = (folder / interface.vocabulary_path).read_text("utf-8")
        if interface.vocabulary_path.endswith(".json"):
            pieces = json.loads(listing)["tokens"]
        else:
            pieces = [line.rpartition(" ")[0] for line in listing.split("\n") if line]
        self.spellings = [_piece_bytes(piece) for piece in pieces]
        for index in interface.special_ids:
            self.spellings[index] = b""
        self.frame_seconds = interface.model.frame_seconds
        self.lead_seconds = interface.model.features.leading_silence_seconds

    def text(self, emissions: Iterable[Emission]) -> str:
        spelt = b"".join(self.spellings[emission.token] for emission in emissions)
        return " ".join(spelt.decode(errors="replace").split())

    def _is_unspaced(self, emission: Emission) -> bool:
        """Kana or a Han character, U+3040 to U+9FFF, whole or as its first byte."""
        return b"\xe3\x81" <= self.spellings[emission.token] < b"\xea"

    def group(self, emissions: Iterable[Emission]) -> list[list[Emission]]:
        """Emissions by word. In Chinese and Japanese, each token counts as one."""
        groups: list[list[Emission]] = []
        for emission in emissions:
            if (
                not groups
                or self.spellings[emission.token].startswith(b" ")
                or (self._is_unspaced(emission) and self.text(groups[-1]))
            ):
                groups.append([])
            groups[-1].append(emission)
        return groups

    def words(self, groups: Sequence[Sequence[Emission]], start: float, end: float) -> list[Word]:
        """`start` and `end` bound the audio that was decoded."""

        def seconds(frame: int) -> float:
            time = start + frame * self.frame_seconds - self.lead_seconds
            return round(min(max(time, start), end), 3)

        words: list[Word] = []
        for group in (group for group in groups if self.text(group)):
            # Punctuation can be emitted long after its word, and must not stretch it.
            spoken = [e for e in group if any(map(str.isalnum, self.text([e])))] or group
            begins, ends = seconds(spoken[0].frame), seconds(spoken[-1].frame + spoken[-1].frames)
            if words and words[-1].end > begins:
                words[-1] = replace(words[-1], end=begins)
            confidence = round(min(emission.probability for emission in spoken), 4)
            joined = self._is_unspaced(group[0])
            words.append(Word(self.text(group), begins, ends, confidence, joined))
        return words
