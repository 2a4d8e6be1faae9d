"""Progress on standard error, and tables on standard output."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from asrport.cli.terminal import as_text, echo
from asrport.support.progress import Progress

# In a log, a long step says how far it is this often.
LOG_INTERVAL_SECONDS = 30


class Heartbeat:
    """Prints a line only if it has been silent for a while, so that short work prints nothing."""

    def __init__(self) -> None:
        self.last = time.monotonic()

    def __call__(self, text: str) -> None:
        if time.monotonic() - self.last >= LOG_INTERVAL_SECONDS:
            self.last = time.monotonic()
            echo(text, err=True)


class LineProgress(Progress):
    @contextmanager
    def step(self, label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        self.note(label)
        beat = Heartbeat()
        yield lambda done: beat(f"{label}: {done / total:.0%}" if total else label)

    def note(self, text: str) -> None:
        echo(text, err=True)


class BarProgress(LineProgress):
    @contextmanager
    def step(self, label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        started = time.perf_counter()
        if total is None:  # no bar of ours, so that the Hub client's download bars have the line
            self.note(label)
            yield lambda done: None
            return
        with bar_display() as display:
            task = display.add_task(as_text(label), total=total)
            yield lambda done: display.update(task, completed=done)
        self.note(f"{label} ({time.perf_counter() - started:.0f} s)")


def bar_display(disable: bool = False) -> bars.Progress:
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=disable,
    )


def screen_progress() -> Progress:
    return BarProgress() if sys.stderr.isatty() else LineProgress()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (Column(title, overflow="fold") for title in header)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in rows:
        table.add_row(*(Text(as_text(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 80).print(table)
