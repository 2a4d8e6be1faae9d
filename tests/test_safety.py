"""Nothing is lost: interruptions, full disks, other people's files, and the cache."""

import errno
import os
import shutil
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file, save_file
from support.running import cli, python

import asrport
from asrport import cache
from asrport.artifacts import staging
from asrport.artifacts.manifest import read_manifest
from asrport.errors import BundleError

# Dies without any clean-up just after the named function has run.
KILLED = """
import os, pkgutil, signal, sys
import asrport
place, _, name = sys.argv[1].rpartition(".")
owner = pkgutil.resolve_name(place)
original = getattr(owner, name)
setattr(owner, name, lambda *a, **k: (original(*a, **k), os.kill(os.getpid(), signal.SIGKILL)))
asrport.export_model(sys.argv[2], sys.argv[3], variants="fp32", validate=False)
"""


class Steps(asrport.Progress):
    """Records the steps, and calls `act` at the start of the one with the given number."""

    def __init__(self, at=None, act=None):
        self.labels, self.at, self.act = [], at, act

    @contextmanager
    def step(self, label, total=None):
        if len(self.labels) == self.at:
            self.act()
        self.labels.append(label)
        yield lambda done: None


def leftovers(folder):
    return sorted(path.name for path in folder.parent.iterdir() if path.suffix != ".lock")


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (lambda: signal.default_int_handler(signal.SIGINT, None), KeyboardInterrupt),
        (full_disk, BundleError),
    ],
)
def test_a_fault_at_any_step_leaves_the_previous_bundle(own_bundle, source, export, fault, raised):
    before, counted = read_manifest(own_bundle), Steps()
    for steps in (Steps(), counted):
        export(source("tdt"), own_bundle.parent / "warm/bundle", progress=steps)
    shutil.rmtree(own_bundle.parent / "warm")
    assert len(counted.labels) > 5
    for number in range(len(counted.labels)):
        with pytest.raises(raised):
            export(source("tdt"), own_bundle, progress=Steps(number, fault))
        assert asrport.verify_bundle(own_bundle, quick=True).manifest == before
        assert leftovers(own_bundle) == ["bundle"]


@pytest.mark.parametrize(
    "after",
    [
        "asrport.recipes.building.save_graph",
        "asrport.artifacts.staging._carry_over",
        "asrport.artifacts.staging._exchange",
    ],
)
def test_kill_9_leaves_a_whole_bundle_and_the_next_run_cleans_up(own_bundle, source, export, after):
    (own_bundle / "notes.txt").write_text("mine")
    assert python("-c", KILLED, after, source("tdt"), own_bundle, ok=False).returncode == -9
    asrport.verify_bundle(own_bundle)
    assert leftovers(own_bundle) == [".bundle.building", "bundle"]
    export(source("tdt"), own_bundle, variants="fp32")
    assert leftovers(own_bundle) == ["bundle"]
    assert (own_bundle / "notes.txt").read_text() == "mine"


def test_a_swap_in_two_renames_is_recovered(own_bundle, source, export, monkeypatch):
    monkeypatch.setattr(staging, "_exchange", lambda *folders: False)
    (own_bundle / "notes.txt").write_text("mine")
    own_bundle.rename(own_bundle.with_name(".bundle.previous"))
    assert list(export(source("tdt"), own_bundle).manifest.variants) == ["fp32", "q8"]
    assert (leftovers(own_bundle), (own_bundle / "notes.txt").read_text()) == (["bundle"], "mine")


def test_disk_space_is_checked_first(source, export, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    with pytest.raises(BundleError, match="disk space"):
        export(source("tdt"), tmp_path / "out", progress=(steps := Steps()))
    assert steps.labels[-1] == "Reading the source"


def test_a_second_export_to_the_same_folder_is_refused(source, export, tmp_path):
    def second():
        refusal = cli("export", source("tdt"), "--out", tmp_path / "out", ok=False)
        assert "Another asrport is writing" in refusal.stderr
        assert "An export is using the cache" in cli("cache", "clear", ok=False).stderr

    asrport.verify_bundle(export(source("tdt"), tmp_path / "out", progress=Steps(4, second)).folder)


@pytest.mark.parametrize("name", ["photo.jpg", "export_manifest.json"])
def test_a_folder_that_is_not_a_bundle_is_left_alone(source, export, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("{}")
    with pytest.raises(BundleError, match="left as it is"):
        export(source("tdt"), tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == [name]


def test_a_users_files_and_edits_survive_and_our_stale_ones_go(own_bundle, source, export):
    (own_bundle / "onnx/mine.onnx").write_text("mine")
    (own_bundle / "README.md").write_text("my card")
    (own_bundle / ".git/refs").mkdir(parents=True)
    export(source("tdt"), own_bundle, variants="fp32")
    assert (own_bundle / "onnx/mine.onnx").read_text() == "mine"
    assert (own_bundle / "README.md.edited").read_text() == "my card"
    assert (own_bundle / ".git/refs").is_dir()
    assert not list(own_bundle.glob("onnx/*q4*"))
    asrport.verify_bundle(own_bundle)


def test_the_cache_reuses_work_and_is_never_stale(
    bundle, source, export, clips, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    model, slow = (
        shutil.copytree(source("ctc"), tmp_path / "model"),
        ("Trac", "Cal", "Quant", "Run", "Val"),
    )

    def run(**options):
        made = export(model, tmp_path / "out", progress=(steps := Steps()), **options)
        graphs = {file for file in made.manifest.files if "onnx" in file.path}
        return [label for label in steps.labels if label.startswith(slow)], graphs

    work, graphs = run(variants="q8,q4")
    assert len(work) == 7
    assert graphs < set(read_manifest(bundle("ctc")).files)  # made earlier, from another cache
    assert run(variants="q8,q4") == ([], graphs)
    assert run(variants="q8,q4f16,q4")[0] == ["Validating q4f16"]

    (entry,) = (entry.path for entry in asrport.cache_entries() if entry.kind == "8-bit")
    (entry / "layers.0.part").write_bytes(b"damaged")
    assert run(variants="q8,q4") == (["Quantizing to 8 bits"], graphs)
    assert "Calibrating" in run(variants="q8", calibration=next(clips.glob("*.opus")))[0]
    state = {name: tensor * 1.01 for name, tensor in load_file(model / "model.safetensors").items()}
    save_file(state, model / "model.safetensors")
    assert {"Calibrating", "Running the source"} <= set(run(variants="q8")[0])
    monkeypatch.setattr(cache, "_code_sha256", lambda: "another version")
    assert "Tracing the encoder" in run(variants="fp32", validate=False)[0]

    monkeypatch.setenv("ASRPORT_CACHE_GB", "0.001")
    run(variants="fp32", validate=False)
    assert 0 < sum(entry.bytes for entry in asrport.cache_entries()) <= 10**6
    assert "trace" in cli("cache").stdout
    cli("cache", "clear")
    assert asrport.cache_entries() == []
