"""Builds a bundle beside its target, and puts it in place whole or not at all."""

import ctypes
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from asrport.artifacts.manifest import files_in, read_manifest
from asrport.contract.versions import MANIFEST_NAME
from asrport.errors import BundleError
from asrport.support.digests import files_sha256

# A listed file that the user has edited is kept under this suffix.
EDITED_SUFFIX = ".edited"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _beside(target: Path, purpose: str) -> Path:
    return target.with_name(f".{target.name}.{purpose}")


def failed_path(target: Path) -> Path:
    """Where a build goes if it fails validation."""
    return target.with_name(f"{target.name}.failed")


def _check_replaceable(target: Path) -> None:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    try:
        read_manifest(target)
    except BundleError as error:
        raise BundleError(
            f"{error} It is left as it is; move it, or choose another --out."
        ) from None


def link_or_copy(source: Path, target: Path) -> None:
    """Gives a file a second name, or a copy where that cannot be done."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # some file systems have no hard links
        shutil.copy2(source, target, follow_symlinks=False)


def _carry_over(old: Path, new: Path) -> None:
    """Brings along the user's own files and edits."""
    listed = {record.path: record.sha256 for record in read_manifest(old).files}
    present = [name for name in listed if (old / name).is_file()]
    hashes = dict(zip(present, files_sha256(old / name for name in present), strict=True))
    edited = {name for name in present if hashes[name] != listed[name]}
    for name in files_in(old):
        source = old / name
        if name in edited or name not in (*listed, MANIFEST_NAME):
            while name in listed or os.path.lexists(new / name):
                name += EDITED_SUFFIX
            link_or_copy(source, new / name)
    for folder in old.rglob("*/"):  # git, for one, needs its empty folders
        if not folder.is_symlink() and not any(folder.iterdir()):
            (new / folder.relative_to(old)).mkdir(parents=True, exist_ok=True)


def _flush(folder: Path) -> None:
    for name in files_in(folder):
        with (folder / name).open("rb+") as file:
            os.fsync(file.fileno())


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    paths = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    return bool(rename) and rename(*paths, _RENAME_EXCHANGE) == 0  # type: ignore[misc]


def _recover(target: Path) -> None:
    """Ends a swap in two renames, whether it was completed or cut short."""
    if (previous := _beside(target, "previous")).exists():
        if target.exists():
            shutil.rmtree(previous)
        else:
            previous.rename(target)


def _copy_modes(old: Path, new: Path) -> None:
    """Whatever the user has closed to others stays closed."""
    for path in (new, *new.rglob("*")):
        before = old / path.relative_to(new)
        if (
            before.exists()
            and not (before.is_symlink() or path.is_symlink())
            and before.is_dir() == path.is_dir()
        ):
            shutil.copymode(before, path)


class Staging:
    """The `folder` in which the bundle for `target` is built."""

    def __init__(self, target: Path) -> None:
        self.target, self.folder = target, _beside(target, "building")

    def commit(self, target: Path) -> None:
        """Puts the folder in the place of `target`, with the user's own files from there."""
        _check_replaceable(target)
        _flush(self.folder)
        if (target / MANIFEST_NAME).exists():
            _carry_over(target, self.folder)
        _copy_modes(target if target.exists() else self.target, self.folder)
        if not target.exists():
            self.folder.rename(target)
        elif not _exchange(self.folder, target):
            target.rename(_beside(target, "previous"))
            self.folder.rename(target)
            _recover(target)


def require_space(folder: Path, needed_bytes: int) -> None:
    """Raises BundleError unless the folder's disk has this much free."""
    if (free := shutil.disk_usage(folder).free) < needed_bytes:
        raise BundleError(
            f"This export needs about {needed_bytes / 1e9:.2f} GB of disk space in "
            f"{folder.parent}, and {free / 1e9:.2f} GB is free."
        )


@contextmanager
def staging(target: Path) -> Iterator[Staging]:
    """Holds the target's lock and an empty folder, which is gone afterwards whatever happens."""
    target = target.resolve()
    if Path.cwd().is_relative_to(target) or os.path.ismount(target):
        raise BundleError(
            f"{target} holds the working directory or is a mount point, so it cannot be replaced "
            "whole. Use a folder inside it, or run from outside."
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(_beside(target, "lock"), timeout=0).acquire()
    except Timeout:
        raise BundleError(f"Another asrport is writing {target}. Wait for it to end.") from None
    with lock:
        stage = Staging(target)
        for place in (target, failed_path(target)):
            _recover(place)
            _check_replaceable(place)
        shutil.rmtree(stage.folder, ignore_errors=True)
        stage.folder.mkdir()
        _copy_modes(target, stage.folder)
        try:
            yield stage
        finally:
            shutil.rmtree(stage.folder, ignore_errors=True)
            _recover(target)
