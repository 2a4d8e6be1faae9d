"""Reads Kaldi's files, whose lines start with an id. LibriSpeech's transcripts have that form."""

from collections.abc import Iterator
from pathlib import Path

from asrport.errors import AudioError
from asrport.speech.clips import Clip
from asrport.speech.lists import above, find_audio, stretch
from asrport.speech.rows import Row, numbered_lines

RECORDINGS = "wav.scp"


def by_id(path: Path) -> dict[str, Row]:
    """Each line by its first word. The rest of the line is the row's `rest`."""
    rows = {}
    for origin, line in numbered_lines(path):
        key, *rest = line.split(maxsplit=1)
        rows[key] = Row({"rest": "".join(rest)}, origin)
    return rows


def _audio(folder: Path, entry: Row) -> Path:
    written = entry.text(["rest"]) or ""
    if written.endswith("|"):
        raise AudioError(
            f"{entry.origin}: this is a command, and asrport runs none. Give the audio file's path."
        )
    return find_audio(above(folder / RECORDINGS), written, entry.origin)


def kaldi_clips(folder: Path) -> Iterator[Clip]:
    """The clips of a data folder: `wav.scp`, and `text` and `segments` if it has them."""
    recordings = by_id(folder / RECORDINGS)
    texts = by_id(folder / "text") if (folder / "text").is_file() else {}
    scripts = {name: row.text(["rest"]) for name, row in texts.items()}
    if not (folder / "segments").is_file():
        for name, entry in recordings.items():
            yield Clip(name, _audio(folder, entry), scripts.get(name), origin=entry.origin)
        return
    for name, line in by_id(folder / "segments").items():
        fields = str(line.values["rest"]).split()
        if len(fields) < 3 or fields[0] not in recordings:
            raise AudioError(
                f"{line.origin}: expected an id, a recording of {RECORDINGS}, a start and an end."
            )
        # An end of -1 means the end of the recording.
        times = Row({"start": fields[1], "end": fields[2].removeprefix("-1")}, line.origin)
        audio = _audio(folder, recordings[fields[0]])
        yield Clip(name, audio, scripts.get(name), None, *stretch(times), line.origin)
