"""The recordings that a command names, and the file to which each one's transcript goes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from asrport.cli.terminal import as_text
from asrport.speech.folders import audio_files

STANDARD_INPUT = "-"


@dataclass(frozen=True)
class Recording:
    """`name` is how it is opened. `relative` is its path within the folder that was named."""

    name: str
    relative: Path
    is_from_folder: bool = False


def find_recordings(arguments: Sequence[str]) -> list[Recording]:
    """Files as they are given, and for a folder every recording in it and below it."""
    if arguments.count(STANDARD_INPUT) > 1:
        raise click.UsageError("Standard input can be read only once.")
    found = []
    for name in arguments:
        if name == STANDARD_INPUT:
            found.append(Recording(name, Path("stdin")))
        elif not Path(name).is_dir():
            found.append(Recording(name, Path(Path(name).name)))
        elif paths := audio_files(Path(name)):
            found += [Recording(str(path), path.relative_to(name), True) for path in paths]
        else:
            raise click.UsageError(f"There is no audio or video file in {as_text(name)}.")
    return found


def output_paths(
    recordings: Sequence[Recording], folder: Path, suffix: str
) -> dict[Recording, Path]:
    """talk.mp3 gives talk.srt, or talk.mp3.srt if there is a talk.wav too."""

    def key(path: Path) -> str:  # some file systems ignore letter case
        return str(path).casefold()

    stems = Counter(key(recording.relative.with_suffix("")) for recording in recordings)
    paths: dict[Recording, Path] = {}
    taken: set[str] = set()
    for recording in recordings:
        stem = recording.relative.with_suffix("")
        path = folder / f"{recording.relative if stems[key(stem)] > 1 else stem}.{suffix}"
        if key(path) in taken:
            raise click.UsageError(f"Two recordings would both be written to {as_text(str(path))}.")
        taken.add(key(path))
        paths[recording] = path
    return paths


def write_whole(path: Path, text: str) -> None:
    """A transcript that exists counts as done, so half of one must never exist."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.part")
    unfinished.write_text(text, "utf-8", errors="replace")
    unfinished.replace(path)
