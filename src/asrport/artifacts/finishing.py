"""Writes a bundle's other files around its graphs, and last the manifest."""

from pathlib import Path

from asrport.artifacts import pages, parity_file
from asrport.artifacts.manifest import file_records, files_in, write_manifest
from asrport.artifacts.standalone import client_script
from asrport.contract.manifest import Manifest
from asrport.contract.versions import MANIFEST_VERSION
from asrport.layouts.layout import Files
from asrport.validate import fixture
from asrport.validate.judging import status_of
from asrport.validate.running import Outcome

# The files, or the starts of their names, that each validation writes anew.
RESULTS = (
    *(pages.CARD, pages.PLOT, pages.REPORT, parity_file.PREFIX),
    *(fixture.EXPECTED, fixture.FEATURES, fixture.MASK, fixture.ENCODED),
)


def write_files(folder: Path, files: Files) -> None:
    """Writes files by their paths within a folder."""
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def write_results(folder: Path, manifest: Manifest, outcome: Outcome) -> Manifest:
    """Writes the files that show a validation, and returns the manifest with its verdict."""
    report, interface = outcome.report, manifest.interface
    manifest = manifest.model_copy(update={"validation": report, "status": status_of(report)})
    files = {
        pages.PLOT: pages.plot(manifest),
        pages.REPORT: pages.report_page(manifest, outcome.clips),
    }
    if parity_file.belongs_to(interface):
        files |= dict(
            parity_file.parity_file(report, outcome.clips, name) for name in report.variants
        )
    write_files(folder, files)
    results = [*outcome.clips, outcome.fixture]
    fixture.finish_fixture(folder, interface, outcome.fixture_piece, results)
    return manifest


def seal(folder: Path, manifest: Manifest) -> Manifest:
    """Writes the client and the card, and last the manifest. The graphs are hashed already."""
    client = pages.client_path(manifest)
    write_files(folder, {client: client_script(client)})
    graphs = {path for variant in manifest.variants.values() for path in variant.files}
    records = [file for file in manifest.files if file.path in graphs]
    records += file_records(folder, (path for path in files_in(folder) if path not in graphs))
    records.sort(key=lambda file: file.path)
    manifest = manifest.model_copy(update={"files": records, "manifest_version": MANIFEST_VERSION})
    write_files(folder, {pages.CARD: pages.card(manifest)})
    manifest = manifest.model_copy(update={"files": records + file_records(folder, [pages.CARD])})
    write_manifest(folder, manifest)
    return manifest
