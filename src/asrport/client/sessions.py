"""Loads a variant in the way that suits the work at hand.

All threads on one piece answer soonest. A piece on each thread gets through about a quarter more.
onnxruntime fixes a session's threads when it loads, so changing over means loading again.
"""

import math
import os
import threading
import time
from collections.abc import Callable

from asrport.client.graphs import Engine

# Each piece that is being heard takes about 100 MB.
MAX_SIDE_BY_SIDE = 16
# The audio that keeps one core busy for long enough to be worth it.
SECONDS_FOR_EACH_CORE = 20
# The audio on which the gain repays a second of loading, and the most that is ever asked for.
SECONDS_FOR_LOADING, MAX_SECONDS = 100, 900


class Sessions:
    """Keeps one engine, which `load` makes for a number of threads."""

    def __init__(self, load: Callable[[int | None], Engine], threads: int | None) -> None:
        self._load, self._threads, self._lock = load, threads, threading.Lock()
        started = time.perf_counter()
        engine = load(threads)
        self._load_seconds = time.perf_counter() - started
        # By whether it is for pieces side by side.
        self._loaded = {False: engine}
        # A streaming encoder carries its state from each chunk to the next.
        can_share = engine.is_on_cpu and not engine.interface.streaming
        cores = threads or os.process_cpu_count() or 1
        self.cores = min(cores, MAX_SIDE_BY_SIDE) if can_share else 1

    def seconds_for_side_by_side(self) -> float:
        """How much audio there must be for that to be the faster way."""
        if self.cores == 1:
            return math.inf
        loading = 0 if True in self._loaded else SECONDS_FOR_LOADING * self._load_seconds
        return min(SECONDS_FOR_EACH_CORE * self.cores + loading, MAX_SECONDS)

    def engine(self, side_by_side: bool) -> Engine:
        """The engine for that way. The other is let go first, so that memory holds only one."""
        with self._lock:
            if side_by_side not in self._loaded:
                self._loaded.clear()
                self._loaded[side_by_side] = self._load(1 if side_by_side else self._threads)
            return self._loaded[side_by_side]
