"""Turns a list into clips: a NeMo manifest, Lhotse cuts, or a CSV or TSV table."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from asrport.errors import AudioError
from asrport.speech.clips import Clip
from asrport.speech.rows import Row, json_rows, table_rows

# Column names, most telling first, as NeMo, Common Voice and Hub audio folders have them.
PATH_KEYS = ("audio_filepath", "file_name", "path", "audio", "file", "filename")
PATH_KEYS_BY_HAND = ("audio_path", "audio_file", "file_path", "filepath", "wav", "wav_filename")
SCRIPT_KEYS = (
    *("text", "sentence", "transcription", "transcript", "normalized_text"),
    *("script", "reference", "ground_truth", "label"),
)
LANGUAGE_KEYS = ("lang", "language", "locale")
_START_KEYS, _END_KEYS = ("offset", "start", "start_time"), ("end", "end_time")
_KNOWN = {*PATH_KEYS, *PATH_KEYS_BY_HAND, *LANGUAGE_KEYS, *_START_KEYS, *_END_KEYS, "duration"}
# Columns that can hold neither a script nor a time.
_HARMLESS = re.compile(r"|(.*_)?(id|speaker|gender|age|accent|split|channel|size|rate|votes)s?")
_LIKE_A_TIME = re.compile(r"(.*_)?(start|begin|end|stop|offset)([^a-z].*)?")


def find_audio(bases: Iterable[Path], written: str, origin: str) -> Path:
    """The file that a list names, under the first of `bases` that has it."""
    bases, spellings = list(bases), [written, written.replace("\\", "/")]
    spellings += [unicodedata.normalize(form, spellings[1]) for form in ("NFC", "NFD")]
    for base in bases:
        # As bytes, a UTF-8 name is found under any locale.
        for spelling in (os.fsdecode(text.encode(errors="replace")) for text in spellings):
            if os.path.isfile(path := base / os.path.expanduser(spelling)):  # noqa: PTH111, PTH113
                return path
    raise AudioError(f"{origin}: there is no file {written} (relative paths start at {bases[0]}).")


def beside(listing: Path) -> list[Path]:
    """Where a list's relative paths start: at the list, or in `clips/` as in Common Voice."""
    return [listing.parent, listing.parent / "clips"]


def above(listing: Path) -> list[Path]:
    """Kaldi's and Lhotse's start where the recipe was run, which is usually above the list."""
    return [listing.parent, *listing.absolute().parents[1:], Path.cwd()]


def stretch(row: Row) -> tuple[float, float | None]:
    """The offset and the length that a row gives, in seconds. None reaches to the end."""
    start, end = row.seconds(_START_KEYS) or 0.0, row.seconds(_END_KEYS)
    if end is None:
        return start, row.seconds(["duration"]) or None
    if end <= start:
        raise AudioError(f"{row.origin}: it ends at {end:g} s, and starts at {start:g} s.")
    return start, end - start


def _refuse_unknown_columns(row: Row) -> None:
    """A script or a time under another name must not be passed over in silence."""
    has_script = bool(row.values.keys() & set(SCRIPT_KEYS))
    unknown = [key for key in row.values if key not in _KNOWN and not _HARMLESS.fullmatch(key)]
    if unknown := [key for key in unknown if not has_script or _LIKE_A_TIME.fullmatch(key)]:
        raise AudioError(
            f"{row.origin}: unknown columns: {', '.join(unknown)}. Call the script `text`, give "
            "times in seconds as `start` and `end`, and remove the others."
        )


def _lhotse_clip(row: Row, listing: Path) -> Clip:
    try:
        recording = row.values["recording"]
        channel = row.values.get("channel", 0)
        (source,) = (s for s in recording["sources"] if s["channels"] in ([channel], channel))
        is_plain = source["type"] == "file" and not recording.get("transforms")
        said = sorted(row.values.get("supervisions") or [], key=lambda found: found["start"])
        parts = [Row(dict(supervision), row.origin) for supervision in said]
    except LookupError, TypeError, ValueError, AttributeError:
        is_plain = False
    if not is_plain:
        raise AudioError(
            f"{row.origin}: this cut is not a stretch of one whole audio file. Write its audio out "
            "with Lhotse's save_audios()."
        )
    audio = find_audio(above(listing), str(source.get("source")), row.origin)
    script = " ".join(filter(None, (part.text(["text"]) for part in parts))) or None
    language = next(filter(None, (part.text(LANGUAGE_KEYS) for part in parts)), None)
    return Clip(row.text(["id"]) or audio.stem, audio, script, language, *stretch(row), row.origin)


def _rows(listing: Path) -> Iterator[Row]:
    if listing.name.lower().removesuffix(".gz").endswith((".jsonl", ".json")):
        return json_rows(listing)
    return table_rows(listing, PATH_KEYS + PATH_KEYS_BY_HAND)


def _is_cut(row: Row) -> bool:
    return str(row.values.get("type")).endswith("Cut")


def lists_scripts(path: Path) -> bool:
    """Whether a file that was found in a folder is a list of audio with scripts."""
    try:
        row = next(_rows(path), Row({}, ""))
    except AudioError:
        return False
    has_audio = bool(row.values.keys() & {*PATH_KEYS, *PATH_KEYS_BY_HAND})
    return _is_cut(row) or (has_audio and bool(row.values.keys() & set(SCRIPT_KEYS)))


def listed_clips(listing: Path) -> Iterator[Clip]:
    """A clip for each row."""
    for row in _rows(listing):
        if _is_cut(row):
            yield _lhotse_clip(row, listing)
            continue
        if (written := row.text(PATH_KEYS + PATH_KEYS_BY_HAND)) is None:
            raise AudioError(f"{row.origin}: no audio file; expected `{PATH_KEYS[0]}` or `path`.")
        _refuse_unknown_columns(row)
        audio = find_audio(beside(listing), written, row.origin)
        script, language = row.text(SCRIPT_KEYS), row.text(LANGUAGE_KEYS)
        yield Clip(audio.stem, audio, script, language, *stretch(row), row.origin)
