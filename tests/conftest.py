import json
import os
import shutil

import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from support import models, parakeet
from support.hub import Hub

import asrport
from asrport.speech.sets import built_in

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def workspace(tmp_path_factory):
    """One folder and one cache for all workers. The Hub's cache stays where it is."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    from huggingface_hub import constants

    os.environ |= {"HF_HOME": constants.HF_HOME, "XDG_CACHE_HOME": str(root / "cache")}
    return root


@pytest.fixture(scope="session")
def once(workspace):
    """Builds a named path the first time that any worker asks for it."""

    def build(name, make):
        path, done = workspace / name, workspace / f"{name}.done"
        with FileLock(workspace / f"{name}.lock"):
            if not done.exists():
                make(path)
                done.touch()
        return path

    return build


@pytest.fixture(scope="session")
def clips(once):
    def make(folder):
        folder.mkdir()
        rows = [{"audio_filepath": c.path.name, "text": c.script} for c in models.short_clips()]
        for clip in models.short_clips():
            shutil.copy(clip.path, folder)
        (folder / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))

    return once("clips", make)


@pytest.fixture(scope="session")
def source(once):
    """A transformers folder: tdt, rnnt or ctc with random weights, or `trained`."""

    def make(kind, folder):
        if kind == "trained":
            return models.train_ctc(folder)
        return models.save_transformers(folder, *models.build_transformers(kind))

    return lambda kind: once(f"tiny-{kind}", lambda folder: make(kind, folder))


@pytest.fixture(scope="session")
def export(clips, once):
    """`asrport.export_model`, validated on four short clips and calibrated on four others."""

    def copy_clips(folder):
        folder.mkdir()
        for clip in built_in("calibration").clips[:4]:
            shutil.copy(clip.path, folder)

    tuning = once("tuning", copy_clips)

    def run(model, out, **options):
        return asrport.export_model(model, out, **{"clips": clips, "calibration": tuning} | options)

    return run


@pytest.fixture(scope="session")
def bundle(once, source, export):
    """A finished bundle, which tests must not change."""

    def get(kind, layout="native"):
        variants = "all" if layout == "native" else "fp32,q8"
        options = {"variants": variants, "layout": layout, "demo": layout == "native"}
        return once(f"bundle-{kind}-{layout}", lambda out: export(source(kind), out, **options))

    return get


@pytest.fixture
def own_bundle(bundle, tmp_path):
    return shutil.copytree(bundle("tdt"), tmp_path / "bundle")


@pytest.fixture(scope="session")
def nemo_source(once):
    """A `.nemo` file: tdt, rnnt, ctc, a `streaming` hybrid of FA32M's kind, and others."""

    def make(kind, path):
        from support.nemo_models import KINDS, build_canary, build_nemo, save_nemo

        if kind.startswith("canary"):
            return save_nemo(build_canary(path.with_suffix(""), kind == "canary-aggregate"), path)
        return save_nemo(build_nemo(path.with_suffix(""), **KINDS[kind]), path)

    # sherpa-onnx looks for "tdt" in a model's name, so these names mislead.
    names = {"tdt": "mine", "rnnt": "not-tdt"}
    return lambda kind: once(f"{names.get(kind, kind)}.nemo", lambda path: make(kind, path))


@pytest.fixture(scope="session")
def streaming_nemo(nemo_source):
    return nemo_source("streaming")


@pytest.fixture(scope="session")
def prompted(once, nemo_source, export):
    """A streaming bundle with a language prompt, in sherpa-onnx's layout."""
    options = {"streaming": True, "context": (70, 6), "variants": "all"}
    return once(
        "stream-prompted",
        lambda out: export(nemo_source("prompted"), out, layout="sherpa-onnx", **options),
    )


@pytest.fixture(scope="session")
def real_source(once):
    """A folder of Parakeet's own weights: tdt, ctc, or the TDT model's as an rnnt."""

    def get(kind):
        if kind != "rnnt":
            return parakeet.download(kind)
        return once("real-rnnt", lambda folder: parakeet.save_as_rnnt(get("tdt"), folder))

    return get


@pytest.fixture(scope="session")
def real_bundle(once, real_source):
    def get(kind, layout="native", variants="fp32,q8"):
        model = parakeet.REPOS.get(kind) or real_source(kind)
        options = {"variants": variants, "layout": layout, "demo": layout == "native"}
        return once(
            f"real-{kind}-{layout}-{variants}",
            lambda out: asrport.export_model(model, out, **options),
        )

    return get


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "hub") as server:
        yield server
        server.shutdown()


def pytest_configure():
    """Workers share the cores; thread pools that spin would fight over them."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
