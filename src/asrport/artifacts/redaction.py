"""A bundle as it is published: with totals, and without the names and text of the user's clips."""

import json
import re
from pathlib import Path
from typing import Any

from asrport.artifacts import pages, parity_file
from asrport.artifacts.finishing import write_files
from asrport.artifacts.manifest import file_records
from asrport.contract.manifest import Manifest
from asrport.contract.report import Report
from asrport.contract.versions import MANIFEST_NAME
from asrport.layouts.layout import json_bytes
from asrport.validate import fixture


def _totals(report: Report) -> Report:
    # Only the front end's failure names a clip in its text.
    failures = [
        re.sub(r"(?s)(?<=the source's) on .*(?=, and the gate)", "", f) for f in report.failures
    ]
    variants = {
        name: v.model_copy(update={"worst_clips": []}) for name, v in report.variants.items()
    }
    return report.model_copy(
        update={"failures": failures, "variants": variants, "clip_digests": []}
    )


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))


def write_without_clip_text(folder: Path, manifest: Manifest, out: Path) -> None:
    """Writes under `out` each file that must differ from the bundle's own before it is published.

    The manifest keeps its version, so that the bundle's own client can still read it.
    """
    if manifest.validation is None or manifest.validation.synthetic:
        return
    report = _totals(manifest.validation)
    public = manifest.model_copy(update={"validation": report})
    expected = _read_json(folder / fixture.EXPECTED)
    expected["clips"] = {fixture.NAME: expected["clips"][fixture.NAME]}
    files = {fixture.EXPECTED: json_bytes(expected), pages.REPORT: pages.report_page(public, None)}
    for path in (file.path for file in manifest.files if file.path.startswith(parity_file.PREFIX)):
        files[path] = json_bytes(_read_json(folder / path) | {"rows": []})
    write_files(out, files)

    changed = {record.path: record for record in file_records(out, files)}
    records = [changed.get(file.path, file) for file in manifest.files if file.path != pages.CARD]
    write_files(out, {pages.CARD: pages.card(public.model_copy(update={"files": records}))})
    saved = _read_json(folder / MANIFEST_NAME)
    saved["files"] = [file.model_dump() for file in (*records, *file_records(out, [pages.CARD]))]
    saved["validation"]["failures"] = report.failures
    saved["validation"].pop("clip_digests", None)
    for variant in saved["validation"]["variants"].values():
        variant["worst_clips"] = []
    write_files(out, {MANIFEST_NAME: json_bytes(saved)})
