"""Finds the clips at a path: a list, one recording, or a folder in one of the usual forms."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from asrport.errors import AudioError
from asrport.speech import kaldi
from asrport.speech.clips import Clip
from asrport.speech.lists import listed_clips, lists_scripts
from asrport.speech.rows import read_text

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".wma", ".mp2"),
    *(".aif", ".aiff", ".caf", ".amr", ".au", ".sph", ".w64", ".wv", ".ape", ".ac3", ".mka"),
    *(
        ".mp4",
        ".m4v",
        ".mov",
        ".mkv",
        ".webm",
        ".avi",
        ".wmv",
        ".flv",
        ".mpg",
        ".ts",
        ".mts",
        ".3gp",
    ),
)
LIST_SUFFIXES = (".jsonl", ".jsonl.gz", ".json", ".csv", ".tsv")
# A folder's own list. Any other is taken only where there is none of these.
_USUAL_LISTS = ("manifest.jsonl", "metadata.jsonl", "metadata.csv", "metadata.tsv", "manifest.json")
_LIBRISPEECH_SUFFIX = ".trans.txt"
MAX_CLIPS = 20_000


def audio_files(folder: Path) -> list[Path]:
    """The audio and video files in a folder and below it, in order. Hidden ones are left out."""
    found = []
    for parent, folders, names in folder.walk():
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [parent / name for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in AUDIO_SUFFIXES)


def _audio_clip(path: Path, script: str | None = None) -> Clip:
    own = filter(Path.is_file, map(path.with_suffix, (".txt", ".TXT")))
    return Clip(path.stem, path, script or next((read_text(f).strip() for f in own), "") or None)


def _clips_of_list(path: Path) -> Iterator[Clip]:
    return kaldi.kaldi_clips(path.parent) if path.name == kaldi.RECORDINGS else listed_clips(path)


def _list_in(files: list[Path]) -> Path | None:
    found = [path for path in files if path.name.lower() in (*_USUAL_LISTS, kaldi.RECORDINGS)]
    found = found or [
        p for p in files if p.name.lower().endswith(LIST_SUFFIXES) and lists_scripts(p)
    ]
    if len(found) > 1:
        raise AudioError(
            f"{found[0].parent} holds several lists: {', '.join(path.name for path in found)}. "
            "Give the path of one."
        )
    return found[0] if found else None


def _folder_clips(folder: Path) -> Iterator[Clip]:
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if listing := _list_in([path for path in entries if path.is_file()]):
        yield from _clips_of_list(listing)
        return
    scripts: dict[str, str | None] = {}
    for path in (path for path in entries if path.name.endswith(_LIBRISPEECH_SUFFIX)):
        scripts |= {name: row.text(["rest"]) for name, row in kaldi.by_id(path).items()}
    for path in entries:
        if path.is_dir() and not path.is_symlink():
            yield from _folder_clips(path)
        elif path.suffix.lower() in AUDIO_SUFFIXES:
            yield _audio_clip(path, scripts.get(path.stem))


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
        if seen[name] > 1:
            name += f" #{seen[name]}"
        named.append(replace(clip, name=name, script=script))
    if not named:
        raise AudioError(
            f"{location} has no clips. Audio files end in .wav, .flac, .mp3 or the like."
        )
    return tuple(named)


def read_clips(path: Path) -> tuple[Clip, ...]:
    """The clips of a folder, a list or one recording. Their audio is not read yet."""
    if path.name.endswith(_LIBRISPEECH_SUFFIX) and path.is_file():
        path = path.parent
    if path.is_dir():
        return numbered(_folder_clips(path), path)
    if not path.is_file():
        raise AudioError(f"There is no folder or list of clips at {path}.")
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return numbered([_audio_clip(path)], path)
    return numbered(_clips_of_list(path), path)
