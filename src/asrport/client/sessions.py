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
    """Keeps one engine, which `load` makes for a number of threads when it is first needed."""

    def __init__(
        self, load: Callable[[int | None], Engine], threads: int | None, can_share: bool
    ) -> None:
        self._load, self._threads, self._lock = load, threads, threading.Lock()
        # By whether it is for pieces side by side.
        self._loaded: dict[bool, Engine] = {}
        self._load_seconds = 0.0
        cores = threads or os.process_cpu_count() or 1
        self.cores = min(cores, MAX_SIDE_BY_SIDE) if can_share else 1

    def seconds_for_side_by_side(self) -> float:
        """How much audio there must be for that to be the faster way."""
        if self.cores == 1:
            return math.inf
        reloading = SECONDS_FOR_LOADING * self._load_seconds if False in self._loaded else 0
        return min(SECONDS_FOR_EACH_CORE * self.cores + reloading, MAX_SECONDS)

    def engine(self, side_by_side: bool) -> Engine:
        """The engine for that way. The other is let go first, so that memory holds only one."""
        with self._lock:
            if side_by_side not in self._loaded:
                self._loaded.clear()
                started = time.perf_counter()
                self._loaded[side_by_side] = self._load(1 if side_by_side else self._threads)
                self._load_seconds = time.perf_counter() - started
            return self._loaded[side_by_side]
