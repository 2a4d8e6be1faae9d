"""SHA256 of files and of JSON-like values."""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def start_sha256(path: Path) -> Future[str]:
    """Hashes on a thread of its own, while the caller goes on."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(file_sha256, path)
    pool.shutdown(wait=False)
    return future


def files_sha256(paths: Iterable[Path]) -> list[str]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(file_sha256, paths))


def value_sha256(value: object) -> str:
    """Dataclasses count by their repr, which lists every field."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()
