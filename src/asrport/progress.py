"""How long steps say what they are doing. The base class is silent."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

_Item = TypeVar("_Item")


class Progress:
    @contextmanager
    def step(self, label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        """Yields a function that takes how much of `total` is done."""
        yield lambda done: None

    def note(self, text: str) -> None:
        """Something that the user should know, and that is not an error."""

    def track(self, items: Iterable[_Item], label: str, total: int) -> Iterator[_Item]:
        with self.step(label, total) as update:
            for done, item in enumerate(items, 1):
                yield item
                update(done)


SILENT = Progress()
