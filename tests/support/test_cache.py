"""The cache reuses what it may, and nothing else."""

import os
import shutil

import pytest
from safetensors.torch import load_file, save_file

import asrport
from asrport.artifacts.manifest import read_manifest
from asrport.errors import SourceError
from asrport.support import fingerprints
from support.running import cli
from support.steps import Steps


@pytest.mark.slow
def test_the_cache_reuses_work_and_is_never_stale(
    bundle, source, export, clips, tmp_path, monkeypatch
):
    earlier = read_manifest(bundle("ctc"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    model, slow = (
        shutil.copytree(source("ctc"), tmp_path / "model"),
        ("Trac", "Cal", "Quant", "Run", "Val"),
    )

    def run(**options):
        made = export(model, tmp_path / "out", replace=True, progress=(steps := Steps()), **options)
        graphs = {file for file in made.manifest.files if "onnx" in file.path}
        return [label for label in steps.labels if label.startswith(slow)], graphs

    work, graphs = run(variants="q8,q4")
    assert len(work) == 7
    assert graphs < set(earlier.files)  # made earlier, from another cache
    assert run(variants="q8,q4") == ([], graphs)
    assert run(variants="q8,q4f16,q4")[0] == ["Validating q4f16"]

    (entry,) = (entry.path for entry in asrport.cache_entries() if entry.kind == "8 bits")
    (entry / "layers.0.part").write_bytes(b"damaged")
    assert run(variants="q8,q4") == (["Quantizing to 8 bits"], graphs)
    assert "Calibrating" in run(variants="q8", calibration=next(clips.glob("*.opus")))[0]
    state = {name: tensor * 1.01 for name, tensor in load_file(model / "model.safetensors").items()}
    save_file(state, model / "model.safetensors")
    assert {"Calibrating", "Running the source"} <= set(run(variants="q8")[0])
    monkeypatch.setattr(fingerprints, "library_versions", lambda: {"torch": "another"})
    assert "Tracing the encoder" in run(variants="fp32", validate=False)[0]

    monkeypatch.setenv("ASRPORT_CACHE_GB", "0.001")
    run(variants="fp32", validate=False)
    assert 0 < sum(entry.bytes for entry in asrport.cache_entries()) <= 10**6
    (asrport.cache_entries()[0].path.parent / ".DS_Store").write_text("")
    assert "trace" in cli("cache").stdout
    cli("cache", "clear")
    assert asrport.cache_entries() == []


@pytest.mark.parametrize(
    ("module", "old", "new", "changes"),
    [
        ("variants/quantizers/int8.py", "BALANCE = ", "BALANCE = 2 * ", True),
        ("variants/quantizers/feedback.py", "DAMPING = ", "DAMPING = 2 * ", True),
        ("network/layers.py", "functional.silu", "functional.relu", True),
        ("variants/quantizers/int8.py", '"""8-bit', '# A note.\n"""Eight-bit', False),
        ("cli/exporting.py", "Default: validate.", "Validates.", False),
        ("artifacts/pages.py", "not measured", "unknown", False),
    ],
)
def test_a_step_is_keyed_on_the_code_that_it_runs(tmp_path, monkeypatch, module, old, new, changes):
    step = ["asrport.export.quantizing", "asrport.variants.quantizers.int8"]
    before = fingerprints.code_sha256(step)
    copy = shutil.copytree(fingerprints.PACKAGE_FOLDER, tmp_path / "asrport")
    text = (copy / module).read_text("utf-8")
    assert old in text
    (copy / module).write_text(text.replace(old, new), "utf-8")
    monkeypatch.setattr(fingerprints, "PACKAGE_FOLDER", copy)
    assert (fingerprints.code_sha256(step) != before) == changes


def test_a_source_that_is_swapped_and_restored_leaves_nothing_cached(
    source, export, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    weights = shutil.copytree(source("ctc"), tmp_path / "model") / "model.safetensors"

    def swap_and_restore():
        stat, content = weights.stat(), weights.read_bytes()
        weights.write_bytes(bytes(len(content)))
        weights.write_bytes(content)
        os.utime(weights, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    with pytest.raises(SourceError, match=r"model\.safetensors changed while it was being read"):
        export(weights.parent, tmp_path / "out", progress=(steps := Steps(4, swap_and_restore)))
    assert "Tracing the encoder" in steps.labels[:4]
    assert asrport.cache_entries() == []
    assert not (tmp_path / "out").exists()
