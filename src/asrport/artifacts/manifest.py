"""Reads and writes the manifest."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from asrport.client.manifest import is_inside_bundle, read_manifest_json
from asrport.contract.manifest import FileRecord, Manifest
from asrport.contract.recipe import describe_invalid
from asrport.contract.versions import MANIFEST_NAME
from asrport.errors import BundleError
from asrport.support.digests import files_sha256


def read_manifest(folder: Path) -> Manifest:
    """A bundle's whole manifest, checked. Raises BundleError."""
    try:
        manifest = Manifest.model_validate(read_manifest_json(folder))
    except ValidationError as error:
        raise BundleError(
            f"{folder / MANIFEST_NAME} is damaged: {describe_invalid(error)}"
        ) from None
    listed, interface = [record.path for record in manifest.files], manifest.interface
    used = [graph.path for graphs in interface.graphs.values() for graph in graphs]
    used += [path for variant in manifest.variants.values() for path in variant.files]
    used += [
        interface.vocabulary_path,
        *([interface.preprocessor.path] if interface.preprocessor else []),
    ]
    for path in (*listed, *used):
        if not is_inside_bundle(path):
            raise BundleError(f"{folder / MANIFEST_NAME} names {path!r}, outside the bundle.")
    if unlisted := sorted(set(used) - set(listed)):
        raise BundleError(f"{folder / MANIFEST_NAME} is damaged: it has no hash of {unlisted[0]}.")
    return manifest


def files_in(folder: Path) -> list[str]:
    """The paths of all files and links under a folder, relative to it."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def file_records(folder: Path, paths: Iterable[str]) -> list[FileRecord]:
    """The size and hash of each of these files."""
    paths = list(paths)
    return [
        FileRecord(path=path, bytes=(folder / path).stat().st_size, sha256=sha256)
        for path, sha256 in zip(paths, files_sha256(folder / path for path in paths), strict=True)
    ]


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Writes the manifest into its bundle."""
    (folder / MANIFEST_NAME).write_bytes(f"{manifest.model_dump_json(indent=2)}\n".encode())
