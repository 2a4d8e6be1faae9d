"""SHA256 of files and of JSON-like values."""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path


def file_sha256(path: Path) -> str:
    """The hash of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bytes_sha256(content: bytes) -> str:
    """The hash of some bytes, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def start_sha256(path: Path) -> Future[str]:
    """Hashes on a thread of its own, while the caller goes on."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(file_sha256, path)
    pool.shutdown(wait=False)
    return future


def files_sha256(paths: Iterable[Path]) -> list[str]:
    """The hashes of several files, which are read side by side."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(file_sha256, paths))


def value_sha256(value: object) -> str:
    """The hash of a JSON-like value. Dataclasses count by their repr, which lists every field."""
    return bytes_sha256(json.dumps(value, sort_keys=True, default=repr).encode())
