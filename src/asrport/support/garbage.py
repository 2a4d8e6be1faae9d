"""Keeps Python's garbage collector out of an export's way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """torch, its tracer and NeMo make millions of lasting objects, which take seconds to scan."""
    previous = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*previous)
