"""Checks a bundle's files against its manifest."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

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


def file_faults(folder: Path, records: list[FileRecord]) -> dict[str, str]:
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
    """Each graph that cannot be parsed, or whose weights are not all there, with the fault."""
    import onnx  # slow to import, and a push does not need it

    sizes = {record.path: record.bytes for record in manifest.files}
    for graph in (graph for graphs in manifest.interface.graphs.values() for graph in graphs):
        try:
            tensors = onnx.load(folder / graph.path, load_external_data=False).graph.initializer
        except Exception as error:  # protobuf and onnx share no narrower type
            yield graph.path, f"not an ONNX graph ({error})"
            continue
        for place in ({entry.key: entry.value for entry in t.external_data} for t in tensors):
            data = str(PurePosixPath(graph.path).parent / place.get("location", ""))
            if place and int(place.get("offset", 0)) + int(place.get("length", 0)) > sizes.get(
                data, -1
            ):
                yield graph.path, f"its external data in {data} is missing or too short"
                break
