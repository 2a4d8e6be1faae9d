"""Reads a folder of audio, a NeMo manifest, or a CSV or TSV list."""

import csv
import io
import json
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrport.errors import AudioError
from asrport.speech.clips import Clip

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a")
FOLDER_LISTS = ("manifest.jsonl", "metadata.jsonl", "metadata.csv", "metadata.tsv", "manifest.json")
MAX_CLIPS = 20_000
MAX_LIST_BYTES = 64 * 10**6
# Column names, most telling first, as NeMo, Common Voice and Hub audio folders have them.
PATH_KEYS = ("audio_filepath", "file_name", "path", "audio", "file", "filename")
SCRIPT_KEYS = ("text", "sentence", "transcription", "transcript", "normalized_text")
LANGUAGE_KEYS = ("lang", "language", "locale")
Row = dict[str, Any]


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise AudioError(f"{path} is over the limit of {MAX_LIST_BYTES // 10**6} MB for a list.")
    data = path.read_bytes()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise AudioError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    if "\0" in text:
        raise AudioError(f"{path} is not UTF-8 text (it holds NUL bytes). Save it as UTF-8.")
    return text


def _json_rows(path: Path) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "too deeply nested")
                raise AudioError(f"{path}, line {number}: not one JSON object ({cause}).") from None
            if not isinstance(row, dict):
                raise AudioError(f"{path}, line {number}: expected one JSON object per line.")
            yield number, row


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _table_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """The header is the first line that names an audio column; it also tells the delimiter."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    for number, line in enumerate(lines[:20], 1):
        delimiter = max("\t,;|", key=line.count)
        header = [_key(cell.strip(' "\n')) for cell in line.split(delimiter)]
        if set(header) & set(PATH_KEYS):
            header_line = number
            break
    else:
        raise AudioError(f"{path}, line 1: no column is named one of {', '.join(PATH_KEYS)}.")
    # Common Voice's TSV files do not quote: a sentence can open a quote that it never closes.
    unquoted = delimiter == "\t" and '"' not in line
    reader = csv.reader(
        lines[header_line:],
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in reader:
            number = header_line + reader.line_num
            if "".join(cells[len(header) :]).strip():
                raise AudioError(
                    f"{path}, line {number}: {len(cells)} fields under {len(header)} column names. "
                    f"Quote text that holds {delimiter!r}."
                )
            if "".join(cells).strip():
                yield number, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise AudioError(f"{path}, line {header_line + reader.line_num}: {error}.") from None


def first_of(row: Row, keys: Iterable[str]) -> str | None:
    values = (row[key] for key in keys if isinstance(row.get(key), str | int | float))
    return next((text for value in values if (text := str(value).strip())), None)


def _seconds(row: Row, key: str, origin: str) -> float:
    text = first_of(row, [key]) or "0"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e7:
        raise AudioError(f"{origin}: {key} is {text!r}; expected seconds, such as 1.5.")
    return seconds


def find_audio(folder: Path, written: str, origin: str) -> Path:
    """Relative to the list, or to `clips/` beside it as in Common Voice."""
    spellings = [written, written.replace("\\", "/")]
    spellings += [unicodedata.normalize(form, spellings[1]) for form in ("NFC", "NFD")]
    for base in (folder, folder / "clips"):
        # As bytes, a UTF-8 name is found under any locale.
        for spelling in (os.fsdecode(text.encode(errors="replace")) for text in spellings):
            if os.path.isfile(path := base / os.path.expanduser(spelling)):  # noqa: PTH111, PTH113
                return path
    raise AudioError(f"{origin}: there is no file {written} (relative paths start at {folder}).")


def _listed_clips(path: Path) -> Iterator[Clip]:
    is_json = path.suffix.lower() in (".jsonl", ".json")
    for number, raw in (_json_rows if is_json else _table_rows)(path):
        row, origin = {_key(key): value for key, value in raw.items()}, f"{path}, line {number}"
        if (written := first_of(row, PATH_KEYS)) is None:
            raise AudioError(f"{origin}: no audio file; expected `{PATH_KEYS[0]}` or `file_name`.")
        audio = find_audio(path.parent, written, origin)
        yield Clip(
            audio.stem,
            audio,
            first_of(row, SCRIPT_KEYS),
            first_of(row, LANGUAGE_KEYS),
            _seconds(row, "offset", origin),
            _seconds(row, "duration", origin) or None,
            origin,
        )


def _audio_clip(path: Path) -> Clip:
    scripts = filter(Path.is_file, map(path.with_suffix, (".txt", ".TXT")))
    return Clip(path.stem, path, next((read_text(file).strip() for file in scripts), "") or None)


def _folder_clips(folder: Path) -> Iterator[Clip]:
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    files = {path.name.lower(): path for path in entries if path.is_file()}
    if listing := next((files[name] for name in FOLDER_LISTS if name in files), None):
        yield from _listed_clips(listing)
        return
    for path in entries:
        if path.is_dir() and not path.is_symlink():
            yield from _folder_clips(path)
        elif path.suffix.lower() in AUDIO_SUFFIXES:
            yield _audio_clip(path)


def numbered(clips: Iterable[Clip], location: object) -> tuple[Clip, ...]:
    """Gives each clip a name of its own and a script on one line, and holds them to the limit."""
    named: list[Clip] = []
    seen: Counter[str] = Counter()
    for clip in clips:
        if len(named) == MAX_CLIPS:
            raise AudioError(f"{location} has over the limit of {MAX_CLIPS} clips. List fewer.")
        name = unicodedata.normalize("NFC", clip.name.encode(errors="replace").decode())
        seen[name] += 1
        script = clip.script and unicodedata.normalize("NFC", " ".join(clip.script.split()))
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        named.append(replace(clip, name=name, script=script))
    if not named:
        raise AudioError(
            f"{location} has no clips. Audio files end in {', '.join(AUDIO_SUFFIXES)}."
        )
    return tuple(named)


def read_clips(path: Path) -> tuple[Clip, ...]:
    if path.is_dir():
        return numbered(_folder_clips(path), path)
    if not path.is_file():
        raise AudioError(f"There is no folder or list of clips at {path}.")
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return numbered([_audio_clip(path)], path)
    return numbered(_listed_clips(path), path)
