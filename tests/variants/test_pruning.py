"""Dead neurons are left out of the quantized variants."""

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import models

from asrport.contract.weights import Moments
from asrport.variants.pruning import alive_neurons

NEURONS = 512


@pytest.fixture(scope="module")
def half_dead(once):
    """Every other neuron is dead in one block, and a few in another: too few to fill a group."""

    @torch.no_grad()
    def make(folder):
        model, extractor = models.build_transformers("ctc", intermediate_size=NEURONS)
        model.encoder.layers[0].feed_forward2.linear1.bias[::2] = -25
        model.encoder.layers[1].feed_forward1.linear1.bias[:100] = -25
        return models.save_transformers(folder, model, extractor)

    return once("half-dead", make)


def neurons_in(bundle, variant):
    path = bundle.folder / bundle.manifest.variants[variant].files[0]
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    sizes = {tensor.name: tensor.dims[0] for tensor in tensors if tensor.name.endswith("up.bias")}
    return [sizes[f"layers.{block}.up.bias"] for block in ("0.ff1", "0.ff2", "1.ff1")]


def test_quantized_variants_lose_dead_neurons_and_no_fidelity(half_dead, export, tmp_path):
    made = export(half_dead, tmp_path / "out", variants="all", calibration=None)
    assert made.manifest.status == "passed"
    for name in ("fp32", "fp16"):
        assert neurons_in(made, name) == [NEURONS] * 3
    for name, least_snr_db in {"q8": 30, "compact": 18, "q4f16": 15, "q4": 15}.items():
        assert neurons_in(made, name) == [NEURONS, NEURONS // 2, NEURONS]
        assert 0.05 < made.manifest.variants[name].quantization.dropped < 0.1
        assert made.manifest.validation.variants[name].snr_db > least_snr_db


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"fixed_frames": 500}, {"layout": "sherpa-onnx"}])
def test_other_shapes_and_layouts_are_narrowed_too(half_dead, export, tmp_path, options):
    made = export(half_dead, tmp_path / "out", variants="q8", calibration=None, **options)
    assert made.manifest.validation.variants["q8"].snr_db > 30
    assert neurons_in(made, "q8") == [NEURONS, NEURONS // 2, NEURONS]


@pytest.mark.slow
def test_a_streaming_encoder_is_narrowed_too(export, tmp_path, monkeypatch):
    monkeypatch.setattr("asrport.variants.pruning.GROUP", 64)
    source = models.save_nemotron(tmp_path / "source")
    tensors = load_file(source / "model.safetensors")
    tensors["encoder.layers.0.feed_forward2.linear1.bias"][::2] = -25
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    made = export(source, tmp_path / "out", variants="q8", calibration=None, streaming=True)
    assert made.manifest.validation.variants["q8"].snr_db > 30
    assert neurons_in(made, "q8") == [128, 64, 128]


def test_a_few_seconds_of_calibration_prune_nothing(half_dead, export, tmp_path):
    made = export(half_dead, tmp_path / "out", variants="q8", validate=False)
    assert neurons_in(made, "q8") == [NEURONS] * 3
    assert made.manifest.variants["q8"].quantization.dropped == 0


@pytest.mark.parametrize(
    ("mean", "deviation", "is_kept"),
    [(-16, 1, False), (-16, 2, True), (-5, 0, True), (-11, 0, False), (0, 1, True)],
)
def test_only_neurons_that_nothing_could_wake_are_dead(mean, deviation, is_kept):
    """The second is as quiet on speech as the first, but is of the kind that silence wakes."""
    means, deviations = np.tile([1.0, mean], 128), np.tile([1.0, deviation], 128)
    kept = alive_neurons(Moments(means, deviations**2))
    assert kept.tolist() == [True, is_kept] * 128
