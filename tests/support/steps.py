"""Follows the steps of an export."""

from contextlib import contextmanager

import asrport


class Steps(asrport.Progress):
    """Records the steps, and calls `act` at the start of the one with the given number."""

    def __init__(self, at=None, act=None):
        self.labels, self.at, self.act = [], at, act

    @contextmanager
    def step(self, label, total=None):
        if len(self.labels) == self.at:
            self.act()
        self.labels.append(label)
        yield lambda done: None
