"""Finished steps, kept in the user's cache folder under a hash of all that went into them."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from asrport.digests import file_sha256, value_sha256
from asrport.errors import OptionError

DEFAULT_LIMIT_GB = 10.0
LIBRARIES = (
    "asrport",
    "torch",
    "transformers",
    "nemo_toolkit",
    "onnx",
    "onnx-ir",
    "onnxscript",
    "onnxconverter-common",
    "onnxruntime",
    "numpy",
    "constriction",
)
_CHECKSUMS = ".checksums.json"


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    kind: str
    bytes: int
    last_used: float


@cache
def library_versions() -> dict[str, str]:
    return {
        name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)
    }


@cache
def _code_sha256() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return value_sha256([library_versions(), [file_sha256(path) for path in sources]])


def cache_folder() -> Path:
    return platformdirs.user_cache_path("asrport")


def limit_bytes() -> int:
    text = os.environ.get("ASRPORT_CACHE_GB", str(DEFAULT_LIMIT_GB))
    try:
        return round(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise OptionError(f"ASRPORT_CACHE_GB is {text!r}; set it to a number of GB.") from None


def cache_entries() -> list[CacheEntry]:
    """Least recently used first."""
    entries = [
        CacheEntry(
            path,
            path.name.rpartition("-")[0],
            sum(file.stat().st_size for file in path.iterdir()),
            path.stat().st_mtime,
        )
        for path in cache_folder().glob("steps/*")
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
    files = sorted(path for path in folder.iterdir() if path.name != _CHECKSUMS)
    return json.dumps({path.name: file_sha256(path) for path in files})


class Cache:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    def _path(self, kind: str, key: object) -> Path:
        return cache_folder() / "steps" / f"{kind}-{value_sha256([_code_sha256(), key])[:32]}"

    def find(self, kind: str, key: object) -> Path | None:
        path = self._path(kind, key)
        record = path / _CHECKSUMS
        if record.exists() and record.read_bytes() == _checksums(path).encode():
            path.touch()
            return path
        return None

    def folder(self, kind: str, key: object, build: Callable[[Path], object]) -> Path:
        """The step's flat folder of results, which `build` fills unless it is there, intact."""
        if found := self.find(kind, key):
            return found
        building, path = Path(tempfile.mkdtemp(dir=self.scratch)), self._path(kind, key)
        build(building)
        (building / _CHECKSUMS).write_text(_checksums(building), "utf-8")
        with FileLock(cache_folder() / "lock"):
            if not self.find(kind, key):
                shutil.rmtree(path, ignore_errors=True)
                path.parent.mkdir(exist_ok=True)
                building.rename(path)
        return path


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
