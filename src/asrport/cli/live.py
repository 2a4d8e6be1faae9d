"""Standard input: raw samples or a media file, which may still be arriving."""

import io
import os
import queue
import sys
import threading
from collections.abc import Buffer, Iterable, Iterator

import numpy as np
from rich.console import Console
from rich.live import Live
from rich.text import Text

from asrport.cli.terminal import as_json, as_text, echo
from asrport.client.audio import Audio, decoded_blocks, mono_blocks, naming_errors
from asrport.client.media import HEAD_BYTES, is_encoded
from asrport.client.streams import Stream
from asrport.client.text import Word, join_words
from asrport.contract.weights import Array

# Blocks of about a tenth of a second that may wait to be heard.
_BACKLOG_BLOCKS = 3000


class _Replayed(io.RawIOBase):
    """Standard input from its start, although `head` has been read from it."""

    name = "standard input"

    def __init__(self, head: bytes) -> None:
        self.head = head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        data = self.head[: len(view)] or os.read(0, len(view))
        view[: len(data)], self.head = data, self.head[len(data) :]
        return len(data)


def standard_input() -> Audio:
    """What it holds, as a file or as blocks of raw 16-bit samples."""
    head = b""
    while len(head) < HEAD_BYTES and (data := os.read(0, HEAD_BYTES - len(head))):
        head += data
    file = io.BufferedReader(_Replayed(head))
    if not is_encoded(head):
        pieces = iter(lambda: file.read(HEAD_BYTES), b"")
        return (np.frombuffer(data, "<i2", len(data) // 2) for data in pieces)
    # An MP4 may have its index at the end, and is never live.
    return file.read() if head[4:8] == b"ftyp" else _Replayed(head)  # type: ignore[return-value]


class Backlog:
    """Reads standard input in a thread, so that a slow step is followed by a larger one."""

    def __init__(self, array_rate: int) -> None:
        self.has_ended = False
        self._waiting: queue.Queue[tuple[Array, int] | Exception | None] = queue.Queue(
            _BACKLOG_BLOCKS
        )
        threading.Thread(target=self._read, args=(array_rate,), daemon=True).start()

    def _read(self, array_rate: int) -> None:
        try:
            for block in decoded_blocks(standard_input(), array_rate):
                self._waiting.put(block)
        except Exception as error:  # it is raised again where the blocks are taken
            self._waiting.put(error)
        self.has_ended = True
        self._waiting.put(None)

    def _blocks(self) -> Iterator[tuple[Array, int]]:
        while (item := self._waiting.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    def samples(self, rate: int) -> Iterator[Array]:
        """Mono samples: each time, all that have come."""
        held = []
        with naming_errors(_Replayed.name):
            for block in mono_blocks(self._blocks(), rate):
                held.append(block)
                if self._waiting.empty() or len(held) >= _BACKLOG_BLOCKS:
                    yield np.concatenate(held)
                    held = []
        yield from held


def _updates(stream: Stream, blocks: Iterable[Array]) -> Iterator[tuple[list[Word], str]]:
    for block in blocks:
        yield stream.feed(block), stream.partial
    yield stream.finish(), ""


def print_live(stream: Stream, blocks: Iterable[Array]) -> None:
    """Prints words as they settle. A terminal also shows, dimmed, those that may still change."""
    if not sys.stdout.isatty():
        gap = ""
        for words, _ in _updates(stream, blocks):
            if words:
                echo(gap * (not words[0].joined) + join_words(words), nl=False)
                gap = " "
        echo()
        return
    console, line = Console(), list[Word]()
    with Live(console=console, auto_refresh=False) as screen:
        for words, partial in _updates(stream, blocks):
            for word in words:
                if len(join_words([*line, word])) >= console.width:
                    console.print(Text(as_text(join_words(line))))
                    line = []
                line.append(word)
            shown = Text.assemble(as_text(join_words(line)), " ", (as_text(partial), "dim"))
            screen.update(shown, refresh=True)


def print_updates(stream: Stream, blocks: Iterable[Array]) -> None:
    """Prints a line of JSON for each change: settled words, partial text, and events."""
    shown = ""
    for words, partial in _updates(stream, blocks):
        if (events := stream.take_events()) or words or partial != shown:
            change = {"words": words, "partial": partial, "events": events}
            echo(as_json({"seconds": stream.seconds, **change}))
            shown = partial
