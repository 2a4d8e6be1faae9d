"""The words of one piece of audio, with none invented and none skipped.

The model itself does both. It answers faint noise with a word, so it is only given audio with a
voice in it. It skips whole sentences, and short cuttings, so a stretch that has a voice but no
words is heard again on its own.
"""

from dataclasses import dataclass

import numpy as np

from asrport.client.features import FrontEnd
from asrport.client.graphs import Engine
from asrport.client.search import Guide
from asrport.client.segments import Piece, halves
from asrport.client.text import Speller, Word
from asrport.client.voice import CLEAR_VOICE, FAINT_VOICE, voice_strength
from asrport.contract.weights import Array

MIN_VOICE_SECONDS = 0.09
# A stretch without words is heard again if it is this long, and has this much voice.
GAP_SECONDS, GAP_VOICE_SECONDS = 1.0, 0.45
# Below this, on average, what is then heard is a guess, as at a laugh or a cough.
MIN_CONFIDENCE = 0.5
# Voice that is this near a word belongs to it.
WORD_EDGE_SECONDS = 0.15
# Where the voice is faint, words count only if the model is this sure of them.
FAINT_VOICE_CONFIDENCE = 0.7
# A piece that is this long and gives no words at all is heard in halves.
MIN_HALVED_SECONDS = 3
MAX_DEPTH = 2


@dataclass(frozen=True)
class Framing:
    """Seconds of noise on both sides, its share of the audio's level, and seconds to skip."""

    padding: float = 0.0
    level: float = 0.0
    skipped: float = 0.0


# Tried in turn. They make a cutting sound like a whole utterance, which the model does not skip.
FRAMINGS = (Framing(), Framing(1.0, 0.1), Framing(0.3), Framing(0.5, 0.1, skipped=0.25))
# For audio that is known to stop in mid-speech, of which the model would skip a quarter.
LIVE_FRAMINGS = (Framing(0.3, 0.1), *FRAMINGS[1:])


def is_voiced(samples: Array, rate: int) -> bool:
    """Whether audio has enough voice for the shortest word."""
    return voice_strength(samples, rate, MIN_VOICE_SECONDS) >= FAINT_VOICE


def _confidence(words: list[Word]) -> float:
    return sum(word.confidence for word in words) / max(len(words), 1)


@dataclass(frozen=True)
class Listener:
    """Hears pieces of at most `longest` samples. Several threads may use it at once."""

    engine: Engine
    front_end: FrontEnd
    speller: Speller
    guide: Guide
    longest: int
    framings: tuple[Framing, ...] = FRAMINGS

    @property
    def rate(self) -> int:
        """Samples a second."""
        return self.front_end.spec.sample_rate

    def hear(self, piece: Piece) -> list[Word]:
        """Its words, timed from the start of the recording."""
        strength = voice_strength(piece.samples, self.rate, MIN_VOICE_SECONDS)
        if strength >= CLEAR_VOICE:
            return self._hear_all(piece, MAX_DEPTH)
        words = self._decode(piece, Framing()) if strength >= FAINT_VOICE else []
        return words if _confidence(words) >= FAINT_VOICE_CONFIDENCE else []

    def has_voice(self, piece: Piece) -> bool:
        """See `is_voiced`."""
        return is_voiced(piece.samples, self.rate)

    def _hear_all(self, piece: Piece, depth: int) -> list[Word]:
        attempts = (self._decode(piece, framing) for framing in self.framings)
        words = next(filter(None, attempts), [])
        if not depth or (not words and len(piece.samples) < MIN_HALVED_SECONDS * self.rate):
            return words
        if not words:
            found = [
                word
                for half in halves(piece, self.rate)
                for word in self._hear_all(half, depth - 1)
            ]
            return found if _confidence(found) >= MIN_CONFIDENCE else []
        if not self.engine.head.has_times:
            return words
        gap_starts = [piece.start / self.rate, *(word.end for word in words)]
        gap_stops = [*(word.start for word in words), piece.stop / self.rate]
        for start, stop in zip(gap_starts, gap_stops, strict=True):
            if stop - start < GAP_SECONDS:
                continue
            inner = self._between(piece, start + WORD_EDGE_SECONDS, stop - WORD_EDGE_SECONDS)
            if voice_strength(inner.samples, self.rate, GAP_VOICE_SECONDS) >= FAINT_VOICE:
                found = self._hear_all(self._between(piece, start, stop), depth - 1)
                if _confidence(found) >= MIN_CONFIDENCE:
                    words += found
        return sorted(words, key=lambda word: word.start)

    def _between(self, piece: Piece, start: float, stop: float) -> Piece:
        first, last = (max(0, round(time * self.rate) - piece.start) for time in (start, stop))
        return Piece(piece.samples[first:last], piece.start + first)

    def _decode(self, piece: Piece, framing: Framing) -> list[Word]:
        skipped = min(round(framing.skipped * self.rate), len(piece.samples) // 4)
        piece = Piece(piece.samples[skipped:], piece.start + skipped)
        samples: Array = piece.samples
        lead = min(round(framing.padding * self.rate), (self.longest - len(samples)) // 2)
        if lead:
            noise = np.random.default_rng(0).normal(0, framing.level * samples.std(), (2, lead))
            samples = np.concatenate([noise[0], samples, noise[1]], dtype=np.float32)
        features, valid = self.front_end(samples)
        if valid < 2:  # one frame cannot be normalised
            return []
        decoder = self.guide.open_decoder(self.engine)
        decoder.feed(self.engine.encode(features, valid, self.guide.task.language))
        groups = self.speller.group(decoder.finish())
        start, stop = piece.start / self.rate, piece.stop / self.rate
        return self.speller.words(groups, start, stop, lead / self.rate)
