"""Audio in, words out."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from asrport.client.audio import array_blocks, file_blocks
from asrport.client.features import FrontEnd, MelStream
from asrport.client.graphs import CPU_PROVIDER, ChunkEncoder, Engine
from asrport.client.manifest import choose_variant, read_interface, warn_if_failed
from asrport.client.segments import SEGMENT_SECONDS, split_at_pauses, window_samples
from asrport.client.text import Speller, Transcript, Word
from asrport.contract.weights import Array
from asrport.errors import BundleError, OptionError


class BundleRecognizer:
    """Transcribes with a bundle on disk. The default variant is q8 if the bundle has it."""

    def __init__(
        self,
        folder: Path,
        variant: str | None = None,
        provider: str = CPU_PROVIDER,
        threads: int | None = None,
    ) -> None:
        self.interface = interface = read_interface(folder)
        self.variant = choose_variant(interface, variant, provider)
        warn_if_failed(folder)
        self.sample_rate = interface.model.features.sample_rate
        try:
            self.front_end = FrontEnd.from_bundle(folder, interface.model.features)
            self.speller = Speller(folder, interface)
        except (OSError, ValueError, EOFError, LookupError) as error:
            raise BundleError(f"{folder} is damaged ({error}). Run `asrport verify`.") from None
        self.engine = Engine(folder, interface, self.variant, provider, threads)

    def transcribe(
        self,
        audio: str | os.PathLike[str] | Array,
        sample_rate: int | None = None,
        on_progress: Callable[[float], object] | None = None,
    ) -> Transcript:
        """Takes a file, or samples at `sample_rate` (default: the model's, usually 16 kHz).

        `on_progress` is told the seconds done so far.
        """
        if isinstance(audio, str | os.PathLike):
            blocks = file_blocks(Path(audio), self.sample_rate)
        else:
            blocks = array_blocks(audio, sample_rate or self.sample_rate, self.sample_rate)
        words: list[Word] = []
        seconds = 0.0
        for fresh, seconds in self.follow(blocks):
            words += fresh
            if on_progress:
                on_progress(seconds)
        return Transcript(tuple(words), seconds)

    def follow(self, blocks: Iterable[Array]) -> Iterator[tuple[list[Word], float]]:
        """Takes mono blocks at the model's rate; yields the new words and the seconds done."""
        if self.interface.streaming:
            stream = self.stream()
            for block in blocks:
                yield stream.feed(block), stream.seconds
            yield stream.finish(), stream.seconds
            return
        rate, done = self.sample_rate, 0
        longest = SEGMENT_SECONDS * rate
        longest = min(longest, window_samples(self.interface) or longest)
        for piece in split_at_pauses(blocks, rate, longest):
            start, done = done / rate, done + len(piece)
            features, valid = self.front_end(piece)
            emissions = []
            # One frame cannot be normalised, and a constant signal has nothing in it.
            if valid > 1 and np.ptp(piece) > 0:
                emissions = self.engine.recognize(features, valid)[1].emissions
            yield self.speller.words(self.speller.group(emissions), start, done / rate), done / rate

    def stream(self) -> Stream:
        if not self.interface.streaming:
            raise OptionError("This bundle does not stream. Export the model with --streaming.")
        return Stream(self)


class Stream:
    """Takes audio at the model's rate, piece by piece. Each word is returned once, when whole."""

    def __init__(self, recognizer: BundleRecognizer) -> None:
        self._speller, self._rate = recognizer.speller, recognizer.sample_rate
        self._mel, self._encoder = MelStream(recognizer.front_end), ChunkEncoder(recognizer.engine)
        self._decoder = recognizer.engine.head.open_decoder(recognizer.engine.graphs)
        self._samples, self._finished = 0, False

    @property
    def seconds(self) -> float:
        return self._samples / self._rate

    @property
    def partial(self) -> str:
        """The word that is still being spoken."""
        return self._speller.text(self._decoder.decoded.emissions)

    def feed(self, samples: Array) -> list[Word]:
        words = []
        for block in array_blocks(samples, self._rate, self._rate):
            self._samples += len(block)
            words += self._advance(self._mel.feed(block), last=False)
        return words

    def finish(self) -> list[Word]:
        return self._advance(self._mel.finish(), last=True)

    def _advance(self, features: Array, last: bool) -> list[Word]:
        if self._finished:
            raise OptionError("This stream is finished. Open another with `stream()`.")
        self._finished = last
        encoded = self._encoder.feed(features, last)
        if not len(encoded) and not last:
            return []
        self._decoder.feed(encoded)
        decoded = self._decoder.decoded
        groups = self._speller.group(decoded.emissions)
        words = self._speller.words(groups, 0, self.seconds)
        decoded.tokens, decoded.durations = [], []
        decoded.emissions = groups[-1] if groups and not last else []
        return words[:-1] if self.partial else words
