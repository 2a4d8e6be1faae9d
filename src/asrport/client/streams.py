"""Text from audio that is still arriving. Each word is returned once, and never changes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from asrport.client.audio import decoded_blocks, mono_blocks, naming_errors
from asrport.client.features import MelStream
from asrport.client.graphs import ChunkEncoder
from asrport.client.hearing import LIVE_FRAMINGS, Listener
from asrport.client.seams import following, is_same
from asrport.client.segments import Piece, split_at_pauses
from asrport.client.text import Word, join_words
from asrport.contract.weights import Array
from asrport.errors import OptionError

# A model that does not stream hears the latest audio again after this much more has come.
# A long window waits for more, so that no audio is heard more often than this.
STEP_SECONDS, MOST_HEARINGS = 0.8, 5
# A word is settled once the model has heard this much after it, or a pause has followed it.
LOOKAHEAD_SECONDS, ENDING_PAUSE_SECONDS = 1.6, 1.2
# The audio that is kept before the first unsettled word: it grows to the most, then is cut back.
LEAST_CONTEXT_SECONDS, MOST_CONTEXT_SECONDS = 2.0, 5.0
# What is kept of a silence, since a word may be starting in it.
KEPT_SILENCE_SECONDS = 1.0


@dataclass(frozen=True)
class Event:
    """The model has heard an `end_of_utterance` or an `end_of_backchannel`, `seconds` in."""

    kind: str
    seconds: float


class Stream(ABC):
    """Takes samples at the model's rate, in pieces of any size."""

    def __init__(self, listener: Listener) -> None:
        self._listener, self._rate = listener, listener.rate
        self._samples, self._finished = 0, False
        self._events: list[Event] = []

    @property
    def seconds(self) -> float:
        """The audio that it has been fed."""
        return self._samples / self._rate

    @property
    @abstractmethod
    def partial(self) -> str:
        """What it has heard since the last settled word. This can still change."""

    def feed(self, samples: Array) -> list[Word]:
        """The words that these samples have settled."""
        self._require_open()
        with naming_errors(samples):
            blocks = list(mono_blocks(decoded_blocks(np.asarray(samples), self._rate), self._rate))
        self._samples += sum(map(len, blocks))
        return self._advance(np.concatenate(blocks), last=False) if blocks else []

    def finish(self) -> list[Word]:
        """The remaining words."""
        self._require_open()
        self._finished = True
        return self._advance(np.zeros(0, np.float32), last=True)

    def take_events(self) -> list[Event]:
        """The ends that were heard since the last call. Their words have all been returned."""
        events, self._events = self._events, []
        return events

    def _require_open(self) -> None:
        if self._finished:
            raise OptionError("This stream is finished. Open another with `stream()`.")

    @abstractmethod
    def _advance(self, samples: Array, last: bool) -> list[Word]:
        """Takes mono samples, and returns the newly settled words."""


class FrameStream(Stream):
    """One decoder runs through the whole stream, and takes each encoder frame once."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._decoder = listener.guide.open_decoder(listener.engine)

    @abstractmethod
    def _encode(self, samples: Array, last: bool) -> Array:
        """The encoder frames [frames, width] that these samples complete."""

    @property
    def partial(self) -> str:
        return self._listener.speller.text(self._decoder.pending)

    def _advance(self, samples: Array, last: bool) -> list[Word]:
        speller, decoder = self._listener.speller, self._decoder
        encoded = self._encode(samples, last)
        if not len(encoded) and not last:
            return []
        decoder.feed(encoded)
        groups = speller.group(decoder.finish() if last else decoder.pending[: decoder.settled])
        words = speller.words(groups, 0, self.seconds)
        # The next token may belong to the last word, unless an utterance ended with it.
        is_open = groups and not last and groups[-1][-1].token not in speller.endings
        held = groups[-1] if is_open else []
        for ending in (group[-1] for group in groups if group[-1].token in speller.endings):
            # Not cut to the audio so far, or the time would depend on the size of the blocks.
            seconds = speller.seconds(ending.frame + 1, 0, np.inf)
            self._events.append(Event(speller.endings[ending.token], seconds))
        decoder.forget(sum(map(len, groups)) - len(held))
        return words[:-1] if speller.text(held) else words


class ChunkStream(FrameStream):
    """For a streaming encoder, which hears each chunk once."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._mel = MelStream(listener.front_end)
        self._encoder = ChunkEncoder(listener.engine, listener.guide.task.language)

    def _encode(self, samples: Array, last: bool) -> Array:
        return self._encoder.feed(self._mel.finish() if last else self._mel.feed(samples), last)


class BufferedStream(FrameStream):
    """For a unified model, which hears each chunk in a window with its context on both sides."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        # The window's audio, of which so many encoder frames are before the next chunk.
        self._window, self._frames_before = np.zeros(0, np.float32), 0

    def _encode(self, samples: Array, last: bool) -> Array:
        model = self._listener.engine.interface.model
        (left, right), chunk = model.encoder.context, model.encoder.buffered_chunk
        frame = model.features.hop_samples * model.encoder.subsampling_factor
        self._window = np.concatenate([self._window, samples])
        chunks = [np.zeros((0, model.head.encoded_width), np.float32)]
        while len(self._window) >= (size := (self._frames_before + chunk + right) * frame):
            chunks.append(self._new_frames(self._window[:size])[:chunk])
            dropped = max(0, self._frames_before + chunk - left)
            self._window = self._window[dropped * frame :]
            self._frames_before += chunk - dropped
        if last and len(self._window) >= 2 * model.features.hop_samples:
            chunks.append(self._new_frames(self._window))
        return np.concatenate(chunks)

    def _new_frames(self, window: Array) -> Array:
        listener = self._listener
        encoded = listener.engine.encode(*listener.front_end(window), listener.guide.task.language)
        return encoded[self._frames_before :]


class RehearingStream(Stream):
    """For a model that does not stream. It hears the latest audio again and again."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._window, self._fresh = Piece(np.zeros(0, np.float32), 0), list[Array]()
        self._heard_samples = 0
        self._unsettled: list[Word] = []

    @property
    def partial(self) -> str:
        return join_words(self._unsettled)

    def _advance(self, samples: Array, last: bool) -> list[Word]:
        self._fresh.append(samples)
        settled = []
        # After a large piece of audio, it catches up in steps of a whole window.
        while last or self._samples - self._heard_samples >= self._step_samples():
            if self._fresh:
                joined = np.concatenate([self._window.samples, *self._fresh])
                self._window, self._fresh = Piece(joined, self._window.start), []
            piece = Piece(self._window.samples[: self._listener.longest], self._window.start)
            self._heard_samples, is_end = piece.stop, last and piece.stop == self._samples
            settled += self._settle(piece, is_end)
            if is_end:
                break
        return settled

    def _step_samples(self) -> float:
        window = self._heard_samples - self._window.start
        return max(STEP_SECONDS * self._rate, window / (MOST_HEARINGS - 1))

    def _drop_before(self, sample: int) -> None:
        dropped = max(0, sample - self._window.start)
        self._window = Piece(self._window.samples[dropped:], self._window.start + dropped)

    @abstractmethod
    def _settle(self, piece: Piece, is_end: bool) -> list[Word]:
        """Hears the window's first piece, and drops the audio that it no longer needs."""


class PauseStream(RehearingStream):
    """For a head whose words have no times. They settle at a pause, or when the window is full."""

    def _settle(self, piece: Piece, is_end: bool) -> list[Word]:
        longest = self._listener.longest
        # One sample less makes a full window too long, so that it is cut.
        limit = longest if is_end else longest - 1
        parts = list(split_at_pauses([piece.samples], self._rate, limit, overlaps=False))
        heard = [self._listener.hear(Piece(p.samples, piece.start + p.start)) for p in parts]
        self._unsettled = [] if is_end else heard.pop()
        if not is_end:
            self._drop_before(piece.start + parts[-1].start)
        return [word for words in heard for word in words]


class WindowStream(RehearingStream):
    """For any other head. A word settles once enough has been heard after it."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(replace(listener, framings=LIVE_FRAMINGS))
        self._last_settled: Word | None = None
        # A short fixed window leaves room for less of everything.
        self._scale = min(1, listener.longest / self._rate / 2 / MOST_CONTEXT_SECONDS)

    def _settle(self, piece: Piece, is_end: bool) -> list[Word]:
        heard, now = self._listener.hear(piece), piece.stop / self._rate
        words = following(self._last_settled, heard) if self._last_settled else heard
        if not words and self._unsettled:  # the model has skipped what it heard before
            heard = words = self._unsettled
        has_paused = not heard or now - heard[-1].end >= ENDING_PAUSE_SECONDS
        horizon = now if is_end or has_paused else now - LOOKAHEAD_SECONDS * self._scale

        def is_settled(word: Word) -> bool:
            """A word that only this hearing has must wait twice as long."""
            is_confirmed = any(is_same(word, earlier) for earlier in self._unsettled)
            return word.end <= (horizon if is_confirmed else 2 * horizon - now)

        count = len(list(takewhile(is_settled, words)))
        settled, self._unsettled = words[:count], words[count:]
        self._last_settled = settled[-1] if settled else self._last_settled

        start = piece.start / self._rate
        if has_paused:
            # A voice that has not yet given a word is kept, since more of it may do so.
            waits = now - start < MOST_CONTEXT_SECONDS * self._scale
            if heard:
                start = max(heard[-1].end, now - MOST_CONTEXT_SECONDS * self._scale)
            elif not (waits and self._listener.has_voice(piece)):
                start = now - KEPT_SILENCE_SECONDS * self._scale
        elif horizon - start > MOST_CONTEXT_SECONDS * self._scale:
            latest = horizon - LEAST_CONTEXT_SECONDS * self._scale
            starts = [word.start for word in heard if latest - 1 < word.start <= latest]
            start = max(starts, default=latest)
        self._drop_before(round(start * self._rate))
        return settled
