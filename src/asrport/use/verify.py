"""Checks that a bundle is whole, and that it still computes what it did when it was made."""

from pathlib import Path

from asrport.artifacts.integrity import external_data_faults, file_faults, require_intact
from asrport.artifacts.manifest import read_manifest
from asrport.contract.manifest import Bundle
from asrport.errors import GateError
from asrport.support.progress import SILENT, Progress
from asrport.use.download import find_bundle
from asrport.validate.fixture import replay


def verify_bundle(
    bundle: str | Path, *, quick: bool = False, progress: Progress = SILENT
) -> Bundle:
    """Raises BundleError, naming each bad file, or GateError if the bundle failed validation.

    `quick` checks the hashes only.
    """
    folder = find_bundle(bundle, whole=True)
    manifest = read_manifest(folder)
    with progress.step("Hashing the files"):
        require_intact(bundle, file_faults(folder, manifest.files))
    if not quick:
        require_intact(bundle, dict(external_data_faults(folder, manifest)))
        faults = {}
        for variant, graphs in manifest.interface.graphs.items():
            with progress.step(f"Replaying the fixture through {variant}"):
                if fault := replay(folder, manifest, variant):
                    faults[graphs[0].path] = fault
        require_intact(bundle, faults)
    if manifest.status == "failed":
        raise GateError(
            f"{bundle} is intact, but it failed validation. Its README.md says why.", folder
        )
    return Bundle(folder, manifest)
