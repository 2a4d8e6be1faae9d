"""Gathers an export's variants into a manifest, and writes the sidecars that describe them."""

from concurrent.futures import Future
from pathlib import Path

import tomli_w

from asrport.artifacts import pages
from asrport.artifacts.finishing import write_files
from asrport.artifacts.keeping import Kept
from asrport.contract.graph import Interface
from asrport.contract.manifest import FileRecord, Manifest, RecordedSettings, VariantRecord
from asrport.contract.recipe import Recipe
from asrport.contract.source import Provenance
from asrport.contract.weights import Array
from asrport.layouts.layout import Layout, Made, Target
from asrport.support.digests import start_sha256
from asrport.support.fingerprints import library_versions
from asrport.validate import fixture
from asrport.variants.catalog import VARIANTS, preference

RECIPE = "export/recipe.toml"


def recipe_toml(recipe: Recipe) -> bytes:
    """A recipe as a file that `export` can read again."""
    return tomli_w.dumps(recipe.model_dump(mode="json", exclude_none=True)).encode()


class Assembly:
    """A bundle that is being put together in `folder`."""

    def __init__(self, folder: Path, target: Target, layout: Layout, kept: Kept) -> None:
        self.folder, self.target, self.layout, self.kept = folder, target, layout, kept
        self._variants = dict(kept.variants)
        self._hashing: dict[str, Future[str]] = {}

    def add(self, name: str, record: VariantRecord) -> None:
        """Notes a variant whose files are written. They are hashed while the next is made."""
        self._variants[name] = record
        self._hashing |= {path: start_sha256(self.folder / path) for path in record.files}

    def _interface(self) -> Interface:
        target, layout, names = self.target, self.layout, self.target.recipe.variants
        return Interface(
            model=target.spec,
            vocabulary_path=layout.vocabulary_path,
            special_ids=target.vocabulary.special_ids,
            graphs={name: layout.graphs(target, name) for name in names},
            preference=preference(names),
            preprocessor=layout.preprocessor(target),
            fixed_frames=target.recipe.fixed_frames,
            streaming=target.streaming,
        )

    def _calibration(self, label: str) -> str | None:
        new = self._variants.keys() - self.kept.variants.keys()
        labels = [self.kept.calibration] if self.kept.calibration else []
        if any(VARIANTS[name].is_calibrated for name in new) and label not in labels:
            labels.append(label)
        return "; ".join(labels) or None

    def finish(
        self, source: Provenance, notice: str, calibration: str, window: Array, mel_filters: Array
    ) -> Manifest:
        """Writes all that does not depend on validation. Returns the manifest so far."""
        recipe, interface = self.target.recipe, self._interface()
        graph_files = [*self.kept.files] + [
            FileRecord(path=path, bytes=(self.folder / path).stat().st_size, sha256=job.result())
            for path, job in self._hashing.items()
        ]
        manifest = Manifest(
            status="unvalidated",
            source=source,
            settings=RecordedSettings.model_validate(recipe.model_dump(mode="json")),
            calibration=self._calibration(calibration),
            libraries=library_versions(),
            interface=interface,
            variants={name: self._variants[name] for name in recipe.variants},
            validation=None,
            files=graph_files,
        )
        data_files = {
            graph.path: sum(file.path.startswith(graph.path) for file in graph_files) - 1
            for graphs in interface.graphs.values()
            for graph in graphs
        }
        files = self.layout.sidecars(self.target, Made(mel_filters, data_files))
        files |= {RECIPE: recipe_toml(recipe), "NOTICE": pages.notice(manifest, notice)}
        if recipe.demo:
            files |= {name: path.read_bytes() for name, path in pages.demo_files().items()}
        write_files(self.folder, files)
        fixture.start_fixture(self.folder, interface, window, mel_filters)
        return manifest
