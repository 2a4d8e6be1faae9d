"""Runs the source on the clips, and keeps what it did on disk, a file per piece of a clip."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from asrport.client.segments import split_at_pauses, window_samples
from asrport.contract.graph import Interface
from asrport.contract.source import Observation, Reference
from asrport.contract.weights import Array
from asrport.speech.clips import Clip


@dataclass(frozen=True)
class Piece:
    """A clip, or a part of one that fits a fixed window, with the source's features of it."""

    samples: Array
    features: Array
    valid_frames: int
    source: Observation


def clip_pieces(clip: Clip, interface: Interface) -> list[Array]:
    rate = interface.model.features.sample_rate
    samples = clip.read(rate)
    return list(split_at_pauses([samples], rate, window_samples(interface) or len(samples)))


def record(reference: Reference, clips: Iterable[Clip], interface: Interface, folder: Path) -> None:
    lead = interface.model.features.leading_samples
    for index, clip in enumerate(clips):
        for number, samples in enumerate(clip_pieces(clip, interface)):
            features, valid = reference.features(np.pad(samples, (lead, 0)))
            np.savez(
                folder / f"{index}-{number}.npz",
                samples=samples,
                features=features,
                valid_frames=valid,
                **asdict(reference.observe(features, valid)),
            )


def recorded(folder: Path, clip_index: int) -> Iterator[Piece]:
    number = 0
    while (path := folder / f"{clip_index}-{number}.npz").exists():
        with np.load(path) as file:
            saved = {name: array if array.ndim else array.item() for name, array in file.items()}
        given = [saved.pop(name) for name in ("samples", "features", "valid_frames")]
        yield Piece(*given, source=Observation(**saved))  # type: ignore[misc]
        number += 1
