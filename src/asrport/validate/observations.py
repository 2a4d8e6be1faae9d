"""Runs the source on the clips, and keeps what it did on disk, a file per piece of a clip."""

import gc
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from asrport.client.hearing import is_voiced
from asrport.client.segments import split_at_pauses, window_samples
from asrport.contract.graph import Interface
from asrport.contract.source import Observation, Reference, SourceFacts
from asrport.contract.weights import Array
from asrport.heads.catalog import head_for
from asrport.speech.clips import Clip, clips_key
from asrport.support.cache import Cache
from asrport.support.progress import Progress

_FACTS = "facts.json"


@dataclass(frozen=True)
class Piece:
    """A clip, or a part of one that fits a fixed window, with the source's features of it."""

    samples: Array
    features: Array
    valid_frames: int
    source: Observation
    # What a prompted model was told.
    language: str | None = None


def clip_pieces(clip: Clip, interface: Interface) -> list[Array]:
    """A clip's samples, cut at pauses if they are more than the model takes at once."""
    rate = interface.model.features.sample_rate
    samples = clip.read(rate)
    window = window_samples(interface)
    if window is None or len(samples) <= window:
        return [samples]
    has_times = head_for(interface.model.head).has_times
    pieces = [piece.samples for piece in split_at_pauses([samples], rate, window, has_times)]
    if has_times:
        return pieces
    # An attention decoder invents text for a pause, and no two runs need invent the same.
    return [piece for piece in pieces if is_voiced(piece, rate)] or pieces


@dataclass(frozen=True)
class Observed:
    """What the source did with `clips` clips, in a folder of the cache."""

    folder: Path
    clips: int
    facts: SourceFacts

    def pieces(self, clip_index: int) -> list[Piece]:
        """The pieces of one clip, in order."""
        pieces: list[Piece] = []
        while (path := self.folder / f"{clip_index}-{len(pieces)}.npz").exists():
            with np.load(path) as file:
                saved = {
                    name: array if array.ndim else array.item() for name, array in file.items()
                }
            given = {name: saved.pop(name) for name in ("samples", "features", "valid_frames")}
            language = saved.pop("language") or None
            pieces.append(Piece(**given, source=Observation(**saved), language=language))
        return pieces


def _languages(clips: Sequence[Clip], interface: Interface, chosen: str | None) -> list[str | None]:
    """The prompt for each clip. The last clip is the fixture, which is replayed with the default.

    Unless one language is chosen, each clip gets its own. Where the default is automatic detection,
    every second clip gets that instead, so both are checked.
    """
    if (prompt := interface.model.language_table) is None:
        return [None] * len(clips)
    detects = prompt.default == "auto"
    own = (c.language if index % 2 or not detects else None for index, c in enumerate(clips[:-1]))
    return [
        *(prompt.name_of(chosen or language) or prompt.default for language in own),
        prompt.default,
    ]


def _in_whole_chunks(samples: Array, interface: Interface) -> Array:
    """The samples, with silence up to the end of a stream's chunk."""
    assert interface.streaming
    features, stream = interface.model.features, interface.streaming
    first = (stream.window_frames - stream.lead_frames) * features.hop_samples
    missing = first - features.leading_samples - len(samples)
    return np.pad(
        samples, (0, max(missing, missing % (stream.shift_frames * features.hop_samples)))
    )


def _record(
    reference: Reference,
    clips: Iterable[Clip],
    languages: Sequence[str | None],
    interface: Interface,
    folder: Path,
) -> None:
    (folder / _FACTS).write_text(json.dumps(asdict(reference.facts())), "utf-8")
    lead = interface.model.features.leading_samples
    for index, clip in enumerate(clips):
        for number, samples in enumerate(clip_pieces(clip, interface)):
            # transformers streams only whole chunks, so some clips are made to end with one.
            if interface.streaming and index % 2 and index < len(languages) - 1:
                samples = _in_whole_chunks(samples, interface)
            features, valid = reference.features(np.pad(samples, (lead, 0)))
            np.savez(
                folder / f"{index}-{number}.npz",
                samples=samples,
                features=features,
                valid_frames=valid,
                language=languages[index] or "",
                **asdict(reference.observe(features, valid, languages[index])),
            )


def observe_source(
    open_reference: Callable[[], Reference],
    reader_module: str,
    source_key: object,
    clips: Sequence[Clip],
    language: str | None,
    interface: Interface,
    cache: Cache,
    progress: Progress,
) -> Observed:
    """Runs the source on the clips, unless the cache has the result."""
    languages = _languages(clips, interface, language)

    def build(folder: Path) -> None:
        with progress.step("Loading the source's own code"):
            reference = open_reference()
        _record(
            reference,
            progress.track(clips, "Running the source", len(clips)),
            languages,
            interface,
            folder,
        )
        # NeMo's models are in reference cycles, and would stay in memory beside the graphs.
        del reference
        gc.collect()

    key = [
        source_key,
        interface.model.features,
        interface.fixed_frames,
        clips_key(clips),
        languages,
    ]
    folder = cache.folder("reference", key, build, code=[reader_module])
    return Observed(folder, len(clips), SourceFacts(**json.loads((folder / _FACTS).read_bytes())))
