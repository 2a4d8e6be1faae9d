"""Audio in, words out."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Literal, TypedDict, Unpack, overload

from asrport.client.audio import Audio, decoded_blocks, mono_blocks, naming_errors, rereadable
from asrport.client.features import FrontEnd
from asrport.client.graphs import CPU_PROVIDER, Engine, provider_name
from asrport.client.hearing import Listener
from asrport.client.manifest import choose_variant, read_interface, warn_if_failed
from asrport.client.seams import spliced
from asrport.client.search import Guide
from asrport.client.segments import PIECE_SECONDS, split_at_pauses, window_samples
from asrport.client.sessions import Sessions
from asrport.client.streams import BufferedStream, ChunkStream, PauseStream, Stream, WindowStream
from asrport.client.text import Speller, Transcript, Word
from asrport.contract.model import Task
from asrport.contract.weights import Array
from asrport.errors import AudioError, BundleError, OptionError
from asrport.heads.catalog import head_for

type OnProgress = Callable[[float], object]
# More than the words that an overlap of two pieces can hold.
_SEAM_WORDS = 100


class Hints(TypedDict, total=False):
    """What to listen for, a language to keep to, and whether each channel has its own speaker.

    A model with an attention decoder can also write another language, or no punctuation.
    """

    phrases: Iterable[str]
    language: str | None
    target_language: str | None
    punctuation: bool | None
    channels: Literal["mix", "separate"]


@dataclass(frozen=True)
class _Job:
    """`start` to `stop` seconds of one channel. `hear` takes a `Listener`."""

    hear: Callable[..., list[Word]]
    start: float
    stop: float
    channel: int | None


class BundleRecognizer:
    """Transcribes with a bundle on disk. The default variant is the one that suits the provider.

    Without `preload`, the graphs are loaded once the first audio's length is known, in the way that
    suits it, so a program that transcribes once and ends never loads them twice.
    """

    def __init__(
        self,
        folder: Path,
        variant: str | None = None,
        provider: str = CPU_PROVIDER,
        threads: int | None = None,
        *,
        preload: bool = True,
    ) -> None:
        self.interface = interface = read_interface(folder)
        self.variant = choose_variant(interface, variant, provider)
        warn_if_failed(folder)
        self._has_times = head_for(interface.model.head).has_times
        self.sample_rate = interface.model.features.sample_rate
        longest = PIECE_SECONDS * self.sample_rate
        self._longest = min(longest, window_samples(interface) or longest)
        try:
            self.front_end = FrontEnd.from_bundle(folder, interface.model.features)
            self.speller = Speller(folder, interface, shows_unknown=True)
        except (OSError, ValueError, EOFError, LookupError) as error:
            raise BundleError(f"{folder} is damaged ({error}). Run `asrport verify`.") from None
        # A streaming encoder carries its state from each chunk to the next.
        can_share = provider_name(provider) == CPU_PROVIDER and not interface.streaming
        load = partial(Engine, folder, interface, self.variant, provider)
        self._sessions = Sessions(load, threads, can_share)
        if preload:
            self._sessions.engine(side_by_side=False)

    @property
    def engine(self) -> Engine:
        """The loaded graphs, set to run one piece at a time."""
        return self._sessions.engine(side_by_side=False)

    @overload
    def transcribe(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        on_progress: OnProgress | None = None,
        **hints: Unpack[Hints],
    ) -> Transcript: ...

    @overload
    def transcribe(
        self,
        audio: list[Audio],
        sample_rate: int | None = None,
        on_progress: OnProgress | None = None,
        **hints: Unpack[Hints],
    ) -> list[Transcript]: ...

    def transcribe(
        self,
        audio: Audio | list[Audio],
        sample_rate: int | None = None,
        on_progress: OnProgress | None = None,
        **hints: Unpack[Hints],
    ) -> Transcript | list[Transcript]:
        """Takes a path, a media file's bytes or an open one, samples, or a list of any of these.

        `sample_rate` is that of samples (default: the model's, usually 16 kHz). `on_progress` is
        told the seconds of the present recording that are done.
        """
        recordings, transcripts = audio if isinstance(audio, list) else [audio], []
        with closing(
            self.transcribe_each(recordings, sample_rate, on_progress, **hints)
        ) as results:
            for result in results:
                if isinstance(result, AudioError):
                    raise result
                transcripts.append(result)
        return transcripts if isinstance(audio, list) else transcripts[0]

    def transcribe_each(
        self,
        recordings: Iterable[Audio],
        sample_rate: int | None = None,
        on_progress: OnProgress | None = None,
        *,
        phrases: Iterable[str] = (),
        language: str | None = None,
        target_language: str | None = None,
        punctuation: bool | None = None,
        channels: Literal["mix", "separate"] = "mix",
    ) -> Generator[Transcript | AudioError]:
        """Yields each recording's transcript in order, or the error that kept it from being read.

        Pieces are heard side by side, whichever recordings they are from, while the next are read.
        """
        if channels not in ("mix", "separate"):
            raise OptionError(f"`channels` is mix or separate, not {channels!r}.")
        guide = self._guide(phrases, Task(language, target_language, punctuation))
        rate = sample_rate or self.sample_rate
        jobs = (job for audio in recordings for job in self._jobs(audio, rate, channels, guide))
        first_jobs, is_long = _read_ahead(jobs, self._sessions.seconds_for_side_by_side())
        listener, workers = self._listener(guide, is_long), self._sessions.cores if is_long else 1
        pool, run = ThreadPoolExecutor(workers), partial(_done, listener)
        heard: dict[int | None, list[Word]] = {}
        seconds = 0.0
        try:
            for job, words in pool.map(run, chain(first_jobs, jobs), buffersize=2 * workers):
                if not isinstance(job, _Job):
                    yield job or _transcript(heard, seconds)
                    heard, seconds = {}, 0.0
                    continue
                so_far = heard.setdefault(job.channel, [])
                if so_far and job.start < seconds:
                    seam = (job.start + seconds) / 2
                    so_far[-_SEAM_WORDS:] = spliced(so_far[-_SEAM_WORDS:], words, seam)
                else:
                    so_far += words
                seconds = job.stop
                if on_progress:
                    on_progress(seconds)
        finally:
            pool.shutdown(cancel_futures=True)

    def stream(
        self,
        *,
        phrases: Iterable[str] = (),
        language: str | None = None,
        target_language: str | None = None,
        punctuation: bool | None = None,
    ) -> Stream:
        """Opens a stream, which gives words while the audio is still arriving."""
        listener = self._listener(
            self._guide(phrases, Task(language, target_language, punctuation))
        )
        if self.interface.streaming:
            return ChunkStream(listener)
        if self.interface.model.encoder.buffered_chunk:
            return BufferedStream(listener)
        return WindowStream(listener) if self._has_times else PauseStream(listener)

    def _guide(self, phrases: Iterable[str], asked: Task) -> Guide:
        return Guide(self.speller, self.interface.model, phrases, asked)

    def _listener(self, guide: Guide, side_by_side: bool = False) -> Listener:
        engine = self._sessions.engine(side_by_side)
        return Listener(engine, self.front_end, self.speller, guide, self._longest)

    def _jobs(
        self, audio: Audio, array_rate: int, channels: str, guide: Guide
    ) -> Iterator[_Job | AudioError | None]:
        """A recording's jobs, then None. An error ends them early."""
        try:
            with naming_errors(audio):
                numbers: Iterable[int | None] = [None]
                if channels == "separate":
                    audio, count = rereadable(audio, array_rate)
                    numbers = range(1, count + 1)
                for number in numbers:
                    blocks = mono_blocks(
                        decoded_blocks(audio, array_rate), self.sample_rate, number
                    )
                    yield from self._channel_jobs(blocks, number, guide)
        except AudioError as error:
            yield error
        else:
            yield None

    def _channel_jobs(
        self, blocks: Iterable[Array], channel: int | None, guide: Guide
    ) -> Iterator[_Job]:
        rate = self.sample_rate
        if not self.interface.streaming:
            for piece in split_at_pauses(blocks, rate, self._longest, self._has_times):
                yield _Job(
                    partial(Listener.hear, piece=piece),
                    piece.start / rate,
                    piece.stop / rate,
                    channel,
                )
            return
        stream, done = ChunkStream(self._listener(guide)), 0
        for block in blocks:
            start, done = done, done + len(block)
            yield _Job(
                lambda _, block=block: stream.feed(block), start / rate, done / rate, channel
            )
        yield _Job(lambda _: stream.finish(), done / rate, done / rate, channel)


def _read_ahead[Other](
    jobs: Iterator[_Job | Other], seconds: float
) -> tuple[Iterator[_Job | Other], bool]:
    """Takes jobs until they hold that much audio, and says whether they did."""
    taken = []
    while math.isfinite(seconds) and seconds > 0 and (step := list(islice(jobs, 1))):
        taken += step
        seconds -= sum(job.stop - job.start for job in step if isinstance(job, _Job))
    return iter(taken), seconds <= 0


def _done[Other](listener: Listener, job: _Job | Other) -> tuple[_Job | Other, list[Word]]:
    return job, job.hear(listener) if isinstance(job, _Job) else []


def _transcript(heard: dict[int | None, list[Word]], seconds: float) -> Transcript:
    words = [replace(word, channel=channel) for channel, own in heard.items() for word in own]
    return Transcript(tuple(sorted(words, key=lambda word: word.start)), seconds)
