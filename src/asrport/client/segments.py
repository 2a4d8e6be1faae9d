"""Cuts audio of any length at its pauses."""

from collections.abc import Iterable, Iterator

import numpy as np

from asrport.contract.graph import Interface
from asrport.contract.weights import Array

SEGMENT_SECONDS = 30
PAUSE_SECONDS = 0.3


def window_samples(interface: Interface) -> int | None:
    """The most audio that a fixed-frame graph takes at once."""
    if interface.fixed_frames is None:
        return None
    features = interface.model.features
    return interface.fixed_frames * features.hop_samples - features.leading_samples


def _quietest(samples: Array, rate: int) -> int:
    """The middle of the quietest stretch, leaving a third before it."""
    first, width = len(samples) // 3, min(round(PAUSE_SECONDS * rate), len(samples) // 4)
    energy = np.cumsum(np.square(np.diff(samples[first:]), dtype=np.float64))
    stretches = energy[width:] - energy[:-width]
    # Among equally quiet stretches, as in digital silence, take the last.
    return first + len(stretches) - 1 - int(stretches[::-1].argmin()) + width // 2


def split_at_pauses(blocks: Iterable[Array], rate: int, max_samples: int) -> Iterator[Array]:
    """Consecutive pieces of at most `max_samples`, which together are the whole audio."""
    held: list[Array] = []
    count = 0
    for block in blocks:
        held.append(block)
        count += len(block)
        while count > max_samples:
            samples = np.concatenate(held) if len(held) > 1 else held[0]
            # Leave the next piece enough audio to be normalised and understood on its own.
            cut = _quietest(samples[: max_samples - max_samples // 15], rate)
            yield samples[:cut]
            held, count = [samples[cut:]], count - cut
    if count:
        yield np.concatenate(held)
