"""Finished steps, kept in the user's cache folder under a hash of all that went into them."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from asrport.errors import OptionError
from asrport.support.digests import file_sha256, value_sha256
from asrport.support.fingerprints import code_sha256

DEFAULT_LIMIT_GB = 10.0
_CHECKSUMS = ".checksums.json"


@dataclass(frozen=True)
class CacheEntry:
    """One stored step. `last_used` is a Unix time."""

    path: Path
    kind: str
    bytes: int
    last_used: float


def cache_folder() -> Path:
    """Where the cache is: the system's place for one, or under XDG_CACHE_HOME."""
    return platformdirs.user_cache_path("asrport")


def limit_bytes() -> int:
    """The size that the cache is trimmed to."""
    text = os.environ.get("ASRPORT_CACHE_GB", str(DEFAULT_LIMIT_GB))
    try:
        return round(float(text) * 1e9)
    except ValueError, OverflowError:
        raise OptionError(f"ASRPORT_CACHE_GB is {text!r}; set it to a number of GB.") from None


def cache_entries() -> list[CacheEntry]:
    """The stored steps, least recently used first."""
    entries = [
        CacheEntry(
            path,
            path.name.rpartition("-")[0],
            sum(file.stat().st_size for file in path.iterdir()),
            path.stat().st_mtime,
        )
        for path in cache_folder().glob("steps/*/")  # folders only: file managers leave files here
    ]
    return sorted(entries, key=lambda entry: entry.last_used)


def trim_cache(keep_bytes: int = 0) -> bool:
    """Drops the oldest entries. Does nothing, and returns False, while an export is running."""
    with FileLock(cache_folder() / "lock"):
        for claim in cache_folder().glob("runs/*.lock"):
            try:
                FileLock(claim, timeout=0).acquire().lock.release()
            except Timeout:
                return False
        shutil.rmtree(cache_folder() / "runs", ignore_errors=True)
        entries = cache_entries()
        excess = sum(entry.bytes for entry in entries) - keep_bytes
        for entry in entries:
            if excess > 0 or keep_bytes == 0:
                shutil.rmtree(entry.path)
                excess -= entry.bytes
    return True


def _checksums(folder: Path) -> str:
    files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return json.dumps({path.name: file_sha256(path) for path in files})


def _is_intact(step: Path) -> bool:
    record = step / _CHECKSUMS
    return record.exists() and record.read_bytes() == _checksums(step).encode()


class Cache:
    """One run's use of the cache. `scratch` is a folder of its own, removed when it ends."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        # Called before a step is stored; it raises if the step's inputs can no longer be trusted.
        self.check_inputs: Callable[[], None] = lambda: None
        self._stored: list[Path] = []

    def folder(
        self, kind: str, key: object, build: Callable[[Path], object], code: Sequence[str] = ()
    ) -> Path:
        """A step's flat folder of results, which `build` fills unless it is there, intact.

        The step is known by `key`, by the code that `build`'s module imports, and by the further
        modules that `code` names.
        """
        digest = value_sha256([code_sha256([build.__module__, *code]), key])
        path = cache_folder() / "steps" / f"{kind}-{digest[:32]}"
        if _is_intact(path):
            path.touch()
            return path
        building = Path(tempfile.mkdtemp(dir=self.scratch))
        build(building)
        self.check_inputs()
        (building / _CHECKSUMS).write_text(_checksums(building), "utf-8")
        with FileLock(cache_folder() / "lock"):
            if not _is_intact(path):
                shutil.rmtree(path, ignore_errors=True)
                path.parent.mkdir(exist_ok=True)
                self._stored.append(building.rename(path))
        return path

    def discard_stored(self) -> None:
        """Removes the steps that this run has stored."""
        for path in self._stored:
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def open_cache() -> Iterator[Cache]:
    """Holds off trimming while in use, and trims to the limit afterwards."""
    limit, scratch = limit_bytes(), cache_folder() / "runs" / uuid.uuid4().hex
    claim = FileLock(scratch.with_suffix(".lock"))
    trim_cache(limit)
    with FileLock(cache_folder() / "lock"):
        scratch.mkdir(parents=True)
        claim.acquire()
    try:
        yield Cache(scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        claim.release()
        trim_cache(limit)
