"""Reads an audio data set from the Hub: an audio folder, or parquet files."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
import pyarrow
from pyarrow import parquet

from asrport.errors import AudioError
from asrport.speech import folders, lists
from asrport.speech.clips import Clip
from asrport.speech.rows import Row
from asrport.support.hub import hub_errors, is_repo_id, list_repo, with_retries

MAX_DATASET_BYTES = 5 * 10**9
_SUFFIXES = (*folders.AUDIO_SUFFIXES, *folders.LIST_SUFFIXES, ".parquet", ".txt")


def _parquet_clips(path: Path, scratch: Path) -> Iterator[Clip]:
    rows = (
        row for batch in parquet.ParquetFile(path).iter_batches(64) for row in batch.to_pylist()
    )
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for number, row in enumerate(rows, 1):
        origin = f"{path.name}, row {number}"
        cells = Row(row, origin)
        audio = next((v for v in row.values() if isinstance(v, dict) and v.get("bytes")), None)
        if audio:
            name, file = Path(audio.get("path") or f"row-{number}").stem, folder / str(number)
            file.write_bytes(audio["bytes"])
        elif written := cells.text(lists.PATH_KEYS):
            file = lists.find_audio(lists.beside(path), written, origin)
            name = file.stem
        else:
            raise AudioError(f"{origin}: no column holds audio. The columns: {', '.join(row)}.")
        script, language = cells.text(lists.SCRIPT_KEYS), cells.text(lists.LANGUAGE_KEYS)
        yield Clip(name, file, script, language, origin=origin)


def read_dataset(location: str, scratch: Path) -> tuple[Clip, ...]:
    """The clips of a data set. `location` is OWNER/NAME, and may go on to a folder of it."""
    owner, name, *inner = [*location.strip("/").split("/"), ""]
    repo, inside = f"{owner}/{name}", "/".join(inner)
    if not is_repo_id(repo) or ".." in inner:
        raise AudioError(f"hf://datasets/{location} is not of the form hf://datasets/OWNER/NAME.")
    with hub_errors(f"read the data set {repo}"):
        listing = list_repo(repo, repo_type="dataset")
        sizes = {
            path: size
            for path, size in listing.sizes.items()
            if path.startswith(inside) and path.lower().endswith(_SUFFIXES)
        }
        if not sizes:
            raise AudioError(f"The data set {location} has no audio or parquet files.")
        if sum(sizes.values()) > MAX_DATASET_BYTES or len(sizes) > 2 * folders.MAX_CLIPS:
            raise AudioError(
                f"The data set {location} is over the limit of {MAX_DATASET_BYTES // 10**9} GB or "
                f"{folders.MAX_CLIPS} clips. Name one of its folders: hf://datasets/{repo}/FOLDER."
            )
        patterns = [f"{inside}*{suffix}" for suffix in {Path(file).suffix for file in sizes}]
        snapshot = with_retries(
            lambda: huggingface_hub.snapshot_download(
                repo, repo_type="dataset", revision=listing.commit, allow_patterns=patterns
            )
        )
    tables = [Path(snapshot, file) for file in sorted(sizes) if file.endswith(".parquet")]
    try:
        rows = (clip for table in tables for clip in _parquet_clips(table, scratch))
        clips = (
            folders.numbered(rows, location)
            if tables
            else folders.read_clips(Path(snapshot, inside))
        )
    except pyarrow.ArrowException as error:
        raise AudioError(f"The data set {location} has a damaged parquet file: {error}") from None
    # A stranger's list must not get the user's own recordings transcribed into a bundle.
    for clip in clips:
        if not {Path(snapshot), scratch} & set(Path(os.path.normpath(clip.path)).parents):
            raise AudioError(f"{clip.origin}: {clip.path} is outside the data set.")
    return clips
