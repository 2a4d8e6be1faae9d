"""Cuts audio of any length into pieces for the model, at its pauses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from asrport.contract.graph import Interface
from asrport.contract.weights import Array
from asrport.heads.catalog import head_for

# Attention costs more on longer pieces, and shorter ones lack context.
PIECE_SECONDS = 20
LOUDNESS_SECONDS = 0.02
# Quiet is this share of the energy of the loud frames around it.
QUIET_SHARE = 10 ** (-25 / 10)
# A cut needs the first. The second always ends a piece: the model normalises each piece as a
# whole, so long silences skew it, and whole turns go missing.
PAUSE_SECONDS, LONG_PAUSE_SECONDS = 0.3, 1.0
# What a piece keeps of a long pause, on each side.
MARGIN_SECONDS = 0.35
# Where there is no pause, both pieces hear this far past the cut.
OVERLAP_SECONDS = 1.5


@dataclass(frozen=True)
class Piece:
    """Samples, of which the first is number `start` of the recording."""

    samples: Array
    start: int

    @property
    def stop(self) -> int:
        """The number of the sample after its last."""
        return self.start + len(self.samples)


def window_samples(interface: Interface) -> int | None:
    """The most audio that a fixed-frame graph, or the head, takes at once."""
    features, limits = interface.model.features, []
    if seconds := head_for(interface.model.head).longest_seconds:
        limits.append(seconds * features.sample_rate)
    if frames := interface.fixed_frames:
        limits.append(frames * features.hop_samples - features.leading_samples)
    return min(limits, default=None)


def _loudness(samples: Array, frame: int) -> tuple[Array, float]:
    """The energy of each frame, without rumble, and the energy below which a frame is quiet."""
    frames = samples[: len(samples) // frame * frame].reshape(-1, frame)
    energy = np.square(frames[:, 1:] - 0.9 * frames[:, :-1]).sum(1, dtype=np.float64)
    return energy, QUIET_SHARE * float(np.quantile(energy, 0.95)) if len(energy) else 0


def _cut_at_long_pause(is_quiet: Array) -> int | None:
    """The frame at which the first long pause ends a piece. A pause is a piece of its own."""
    margin = round(MARGIN_SECONDS / LOUDNESS_SECONDS)
    edges = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        if stop - start >= LONG_PAUSE_SECONDS / LOUDNESS_SECONDS:
            return int(start + margin if start else stop - margin)
    return None


def _quietest(energy: Array, first: int, last: int) -> tuple[int, float]:
    """The middle frame of the quietest stretch between two frames, and its mean energy."""
    width = min(round(PAUSE_SECONDS / LOUDNESS_SECONDS), len(energy) // 8)
    stretches = np.convolve(energy[first:last], np.ones(width) / width, "valid")
    return first + int(stretches.argmin()) + width // 2, float(stretches.min())


def _next_cut(samples: Array, rate: int, longest: int, overlaps: bool) -> tuple[int, int]:
    """Where the first piece of `samples` stops, and where the next one starts."""
    frame = max(2, min(round(LOUDNESS_SECONDS * rate), longest // 40))
    energy, quiet = _loudness(samples[:longest], frame)
    if cut := _cut_at_long_pause(energy <= quiet):
        return cut * frame, cut * frame
    if len(samples) <= longest:
        return len(samples), len(samples)
    # The quietest stretch of the second half, but for the end: the last piece may be all that is
    # left, and must be long enough to be understood.
    overlap = min(round(OVERLAP_SECONDS * rate), longest // 8)
    centre, level = _quietest(energy, len(energy) // 2, (longest - overlap) // frame)
    middle = centre * frame
    return (
        (middle, middle) if level <= quiet or not overlaps else (middle + overlap, middle - overlap)
    )


def halves(piece: Piece, rate: int) -> tuple[Piece, Piece]:
    """A piece cut in two, where its middle third is quietest."""
    frame = round(LOUDNESS_SECONDS * rate)
    energy, _ = _loudness(piece.samples, frame)
    cut = frame * _quietest(energy, len(energy) // 3, 2 * len(energy) // 3)[0]
    return Piece(piece.samples[:cut], piece.start), Piece(piece.samples[cut:], piece.start + cut)


def split_at_pauses(
    blocks: Iterable[Array], rate: int, longest: int, overlaps: bool = True
) -> Iterator[Piece]:
    """Pieces of at most `longest` samples that cover the audio, however it comes in blocks.

    Overlaps are joined by their words' times, so a head that has none must do without.
    """
    held: list[Array] = []
    count = start = 0

    def pieces_down_to(left: int) -> Iterator[Piece]:
        nonlocal held, count, start
        while count > left:
            samples = np.concatenate(held) if len(held) > 1 else held[0]
            stop, following = _next_cut(samples, rate, longest, overlaps)
            yield Piece(samples[:stop], start)
            held, count, start = [samples[following:]], count - following, start + following

    for block in blocks:
        held.append(block)
        count += len(block)
        yield from pieces_down_to(longest)
    yield from pieces_down_to(0)
