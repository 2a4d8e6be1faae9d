"""How long steps say what they are doing. The base class is silent."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class Progress:
    """Subclass this, and pass it as `progress`, to follow a long function."""

    @contextmanager
    def step(self, label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        """Yields a function that takes how much of `total` is done."""
        yield lambda done: None

    def note(self, text: str) -> None:
        """Something that the user should know, and that is not an error."""

    def track[Item](self, items: Iterable[Item], label: str, total: int) -> Iterator[Item]:
        """Yields the items as one step, which advances with each."""
        with self.step(label, total) as update:
            for done, item in enumerate(items, 1):
                yield item
                update(done)


SILENT = Progress()
