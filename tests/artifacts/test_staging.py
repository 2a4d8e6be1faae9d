"""Nothing is lost: interruptions, full disks, other people's files, and the cache."""

import errno
import os
import shutil
import signal
from types import SimpleNamespace

import pytest
from support.running import cli, python
from support.steps import Steps

import asrport
from asrport.artifacts import staging
from asrport.artifacts.manifest import read_manifest
from asrport.errors import BundleError, OptionError

# Dies without any clean-up just after the named function has run.
KILLED = """
import os, pkgutil, signal, sys
import asrport
place, _, name = sys.argv[1].rpartition(".")
owner = pkgutil.resolve_name(place)
original = getattr(owner, name)
setattr(owner, name, lambda *a, **k: (original(*a, **k), os.kill(os.getpid(), signal.SIGKILL)))
asrport.export_model(sys.argv[2], sys.argv[3], variants="fp32", validate=False, replace=True)
"""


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
        export(source("tdt"), own_bundle.parent / "warm/bundle", replace=True, progress=steps)
    shutil.rmtree(own_bundle.parent / "warm")
    assert len(counted.labels) > 5
    for number in range(len(counted.labels)):
        with pytest.raises(raised):
            export(source("tdt"), own_bundle, replace=True, progress=Steps(number, fault))
        assert asrport.verify_bundle(own_bundle, quick=True).manifest == before
        assert leftovers(own_bundle) == ["bundle"]


@pytest.mark.parametrize(
    "after",
    [
        "asrport.export.graphs.save_graph",
        "asrport.artifacts.staging._carry_over",
        "asrport.artifacts.staging._exchange",
    ],
)
@pytest.mark.slow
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
    assert list(export(source("tdt"), own_bundle, replace=True).manifest.variants) == ["fp32", "q8"]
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
    (own_bundle / "export/variants.svg").write_text("my plot")
    own_bundle.chmod(0o700)
    export(source("tdt"), own_bundle, variants="fp32", replace=True)
    assert (own_bundle / "export/variants.svg.edited").read_text() == "my plot"
    assert own_bundle.stat().st_mode & 0o777 == 0o700
    assert (own_bundle / "onnx/mine.onnx").read_text() == "mine"
    assert (own_bundle / "README.md.edited").read_text() == "my card"
    assert (own_bundle / ".git/refs").is_dir()
    assert not list(own_bundle.glob("onnx/*q4*"))
    asrport.verify_bundle(own_bundle)


def test_other_variants_are_kept_or_their_loss_is_asked_for(source, export, tmp_path):
    out = tmp_path / "out"
    before = export(source("ctc"), out, variants="q8").manifest
    after = export(source("ctc"), out, variants="q4").manifest
    assert list(after.variants) == list(after.validation.variants) == ["q8", "q4"]
    assert {file for file in before.files if "quantized" in file.path} < set(after.files)
    asrport.verify_bundle(out)
    for model, options, cause in (
        ("ctc", {"fixed_frames": 300}, "fixed_frames"),
        ("tdt", {}, "source"),
    ):
        with pytest.raises(OptionError, match=f"holds q8, made with another {cause}.*--replace"):
            export(source(model), out, variants="q4", **options)
    assert read_manifest(out) == after
    assert list(export(source("tdt"), out, variants="q4", replace=True).manifest.variants) == ["q4"]
