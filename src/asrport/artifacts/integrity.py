"""Checks a bundle's files against its manifest."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

from asrport.contract.manifest import FileRecord, Manifest
from asrport.errors import BundleError
from asrport.support.digests import files_sha256

_LFS_POINTER = b"version https://git-lfs"


def _reachable(folder: Path, path: Path) -> bool:
    """Links may stay in the bundle, or lead from a Hub snapshot into the cache that holds it."""
    folder, target = folder.resolve(), path.resolve()
    repository = next((p.parent for p in folder.parents if p.name == "snapshots"), None)
    stores = [repository / "blobs", repository.parent / "blobs"] if repository else []
    return any(target.is_relative_to(root) for root in (folder, *stores))


def _visible_fault(folder: Path, record: FileRecord) -> str | None:
    path = folder / record.path
    if not path.is_file():
        return "missing"
    if not _reachable(folder, path):
        return "a link that leads out of the bundle"
    if (size := path.stat().st_size) == record.bytes:
        return None
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            return "a Git LFS pointer, not the file; run `git lfs pull`"
    return f"{'truncated' if size < record.bytes else 'changed'}: {size} bytes, not {record.bytes}"


def file_faults(folder: Path, records: Sequence[FileRecord]) -> dict[str, str]:
    """What is wrong with each bad file, by its path."""
    faults = {record.path: _visible_fault(folder, record) for record in records}
    present = [record for record in records if not faults[record.path]]
    for record, sha256 in zip(present, files_sha256(folder / r.path for r in present), strict=True):
        if sha256 != record.sha256:
            faults[record.path] = "changed: its SHA256 is not the manifest's"
    return {path: fault for path, fault in faults.items() if fault}


def require_intact(bundle: object, faults: dict[str, str]) -> None:
    """Raises one BundleError that lists all the faults, if there are any."""
    if faults:
        lines = "".join(f"\n  {path}: {fault}" for path, fault in faults.items())
        if "README.md" in faults:
            lines += "\nTo put your own text on the card, export with a recipe's `description`."
        raise BundleError(f"{bundle} is damaged. Download or export it again.{lines}")


def external_data_faults(folder: Path, manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Each file of a variant that has no hash, and so would be neither checked nor pushed.

    A data file's name starts with its graph's. onnxruntime itself refuses one that is too short.
    """
    listed = {record.path for record in manifest.files}
    for name, variant in manifest.variants.items():
        found = {
            path.relative_to(folder).as_posix()
            for graph in manifest.interface.graphs[name]
            for path in folder.glob(f"{glob.escape(graph.path)}[._]data*")
        }
        for path in sorted({*variant.files, *found} - listed):
            yield path, f"a graph or external data of {name}, which the manifest does not list"
