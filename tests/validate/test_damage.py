"""A good bundle is damaged in many ways, and each must fail validation."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import models
from support.bundles import rehash

import asrport
from asrport.contract.versions import MANIFEST_NAME
from asrport.errors import GateError
from asrport.loaders.nemo import config as nemo_config
from asrport.loaders.pretrained import reader

GRAPHS = {"fp32": "", "q8": "_quantized", "q4": "_q4"}


def edit_graph(path, change):
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, path)


def swap_layers(graph):
    """Each tensor changes places with the other layer's, if that is stored in the same form."""
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for tensor in graph.initializer:
        if tensor.name.startswith(("layers.0.", "layers.1.")):
            other = f"layers.{1 - int(tensor.name[7])}{tensor.name[8:]}"
            tensor.name = other if shapes.get(other) == shapes[tensor.name] else tensor.name


def zero_frames(kept):
    """`kept` says which frames of 1000 keep their output, counting back from the last."""

    def change(graph):
        output = graph.output[0].name
        for node in graph.node:
            node.output[:] = ["whole" if name == output else name for name in node.output]
        constants = {"kept": kept[::-1, None].astype(np.float32), "far": np.array([1000])}
        graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in constants.items())
        graph.node.extend(
            [
                helper.make_node("Shape", ["whole"], ["count"], start=1, end=2),
                helper.make_node("Neg", ["count"], ["from_end"]),
                helper.make_node("Slice", ["kept", "from_end", "far"], ["factor"]),
                helper.make_node("Mul", ["whole", "factor"], [output]),
            ]
        )

    return change


@pytest.fixture
def failures(own_bundle, source, clips):
    """Validates the damaged bundle, whose hashes are first put right, and returns why it fails."""

    def run():
        rehash(own_bundle)
        with pytest.raises(GateError) as failure:
            asrport.validate_bundle(own_bundle, source=source("tdt"), clips=clips)
        return str(failure.value).splitlines()[1:-1]

    return run


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (swap_layers, "SNR"),
        (zero_frames(np.arange(1000) % 5 < 3), "worst clip"),
        (zero_frames(np.arange(1000) % 10 != 5), "of the frames"),
        (zero_frames(np.arange(1000) >= 12), "of the frames"),
    ],
    ids=["layers swapped", "40 % of frames", "10 % of frames", "the last second"],
)
def test_a_damaged_graph_fails_in_every_variant(own_bundle, failures, change, cause):
    for suffix in GRAPHS.values():
        edit_graph(own_bundle / f"onnx/encoder_model{suffix}.onnx", change)
    lines = failures()
    assert [line.split(":")[0].strip() for line in lines] == list(GRAPHS)
    assert all(cause in line for line in lines)


@pytest.mark.parametrize("graph", ["encoder_model_q4", "decoder_joint_model_quantized"])
def test_a_graph_from_another_model_fails(own_bundle, failures, once, export, graph):
    def make(folder):
        other = models.save_transformers(
            folder / "model", *models.build_transformers("tdt", seed=1)
        )
        export(other, folder / "bundle", variants="q8,q4", validate=False)

    for path in once("other-tdt", make).glob(f"bundle/onnx/{graph}.onnx*"):
        shutil.copy(path, own_bundle / "onnx")
    (line,) = failures()
    assert "its SNR" in line


@pytest.mark.parametrize(
    ("part", "key", "value", "cause"),
    [
        ("head", "blank_id", 0, "blank id is 0"),
        ("head", "max_symbols", 99, "limit of tokens on a frame is 99"),
        ("head", "durations", [0, 1, 2, 3, 5], "list of durations"),
        ("features", "normalize", False, "front end"),
        ("features", "log_guard", 1e-5, "front end"),
    ],
)
def test_a_wrong_setting_fails(own_bundle, failures, part, key, value, cause):
    manifest = json.loads((own_bundle / MANIFEST_NAME).read_bytes())
    manifest["interface"]["model"][part][key] = value
    (own_bundle / MANIFEST_NAME).write_text(json.dumps(manifest))
    assert cause in " ".join(failures())


def test_wrong_mel_filters_fail(own_bundle, failures):
    path = own_bundle / "fixture/mel_filters.npy"
    np.save(path, np.roll(np.load(path), 1, axis=1))
    assert "front end" in failures()[0]


def test_a_token_that_no_clip_has_is_checked_too(own_bundle, failures):
    path = own_bundle / "tokens.json"
    path.write_text(path.read_text("utf-8").replace("ж", "щ"), "utf-8")
    assert "1 tokens are not spelt" in failures()[0]


def test_a_loader_that_takes_a_letter_for_a_special_token_fails(
    source, export, tmp_path, monkeypatch
):
    monkeypatch.setattr(reader, "special_ids", lambda pieces, declared: (*declared, 5))
    with pytest.raises(GateError, match="not spelt as the source spells them, the first being 5"):
        export(source("tdt"), tmp_path / "out", variants="q8")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"scale_input": False}, "its SNR"), ({"max_symbols": 99}, "limit of tokens on a frame")],
)
def test_nemo_does_not_share_a_loaders_mistake(
    nemo_source, export, tmp_path, monkeypatch, change, cause
):
    name = "HeadSpec" if "max_symbols" in change else "EncoderSpec"
    right = getattr(nemo_config, name)
    monkeypatch.setattr(nemo_config, name, lambda *a, **k: replace(right(*a, **k), **change))
    with pytest.raises(GateError, match=cause):
        export(nemo_source("rnnt"), tmp_path / "out", variants="fp32")
