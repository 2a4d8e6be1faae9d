"""The quantizers."""

import math
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper
from support import models
from support.running import python, run_graph

from asrport.artifacts.manifest import read_manifest
from asrport.validate.metrics import snr_db
from asrport.variants.quantizers import blocks, int8
from asrport.variants.quantizers.conditioning import Site, hadamard
from asrport.variants.quantizers.feedback import BusiestFirst
from asrport.variants.quantizers.levels import has_few_levels

BLOCK = 64
ON_HASWELL = """
import sys, numpy, onnxruntime
from numpy._core._multiarray_umath import __cpu_features__ as has
assert has["AVX2"] and not has["AVX512F"]
feed = dict(numpy.load(sys.argv[2]))
numpy.savez(sys.argv[3], *onnxruntime.InferenceSession(sys.argv[1]).run(None, feed))
"""


def rounding_snr(weight, levels, scales, inputs):
    rounded = levels * scales.repeat_interleave(BLOCK, 0)[: len(weight)]
    return snr_db((inputs @ weight).numpy(), (inputs @ rounded).numpy())


@given(st.integers(2, 70), st.integers(0, 999), st.floats(-3, 3))
def test_no_pair_of_int8_weights_can_saturate(rows, seed, offset):
    weight = torch.randn(rows, 50, generator=torch.Generator().manual_seed(seed)) + offset
    values, scales = int8.quantize_columns(weight)
    assert ((values * scales - weight).abs() <= 0.501 * scales).all()
    size = math.gcd(rows, 32)
    correlated = (100 * torch.ones(size, size) + torch.eye(size)).repeat(rows // size, 1, 1)
    for levels in (values, int8.quantize_columns(weight, correlated)[0]):
        pairs = levels[: rows // 2 * 2].unflatten(0, (-1, 2))
        assert max(pairs.clamp(min=0).sum(1).max(), -pairs.clamp(max=0).sum(1).min()) <= 128
        assert levels.abs().max() <= 127


def test_int8_rounding_moves_its_error_to_quiet_channels():
    torch.manual_seed(0)
    spread, matrix = torch.tensor([8.0, *[1.0] * 15]).repeat(8), hadamard(32)
    inputs = ((torch.randn(500, 128) * spread).reshape(-1, 32) @ matrix).reshape(500, 128)
    site = Site(torch.randn(128, 64), torch.zeros(128), spread**2, None, matrix)
    aware, blind = (
        snr_db((inputs @ site.weight).numpy(), (inputs @ (levels * scales)).numpy())
        for levels, scales in (
            int8.quantize_columns(site.weight, energy) for energy in (site.block_energy(), None)
        )
    )
    assert aware > blind + 3 > 40


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
@pytest.mark.parametrize("suffix", ["quantized", "compact"])
def test_integer_products_are_exact_on_a_processor_without_vnni(bundle, tmp_path, suffix):
    model = onnx.load(bundle("tdt") / f"onnx/encoder_model_{suffix}.onnx")
    products = [node for node in model.graph.node if node.op_type == "MatMulIntegerToFloat"]
    watched = [name for node in products for name in (*node.input[:2], node.output[0])]
    watched = list(dict.fromkeys(watched))
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in watched)
    features, mask = models.random_features([64], 80)
    np.savez(tmp_path / "feed.npz", input_features=features, attention_mask=mask)

    def worst_error():
        """Of any product on an emulated Haswell, in units of the integer sum."""
        onnx.save(model, tmp_path / "q8.onnx")
        paths = [tmp_path / name for name in ("q8.onnx", "feed.npz", "out.npz")]
        command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", ON_HASWELL, *paths]
        subprocess.run(command, check=True, capture_output=True)
        values = dict(zip(watched, np.load(paths[2]).values(), strict=True))
        values |= {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        errors = []
        for node in products:
            rows, weight, step, scales, centre = (values[name] for name in node.input[:5])
            found = values[node.output[0]] - sum(values[name] for name in node.input[6:])
            exact = (rows.astype(np.int64) - centre) @ weight
            errors.append(np.abs(found / (step * scales) - exact).max())
        return max(errors)

    assert worst_error() < 0.5
    # The same weights at full range do saturate there, so the check above can fail.
    for tensor in (t for t in model.graph.initializer if t.data_type == t.INT8):
        widened = (numpy_helper.to_array(tensor) * 2.0).clip(-127, 127).astype(np.int8)
        tensor.CopyFrom(numpy_helper.from_array(widened, tensor.name))
    assert worst_error() > 1000


def test_few_level_weights_keep_their_grid():
    generator = torch.Generator().manual_seed(0)
    dense = torch.randn(96, 256, generator=generator)
    weight = models.five_levels(dense).float().T
    assert has_few_levels(weight)
    assert not has_few_levels(dense.T)
    assert rounding_snr(weight, *blocks.fit_grid(weight, BLOCK), torch.eye(256)) > 33
    ternary = dense.T.round().clamp(-1, 1) * 0.37
    assert rounding_snr(ternary, *blocks.fit_grid(ternary, BLOCK), torch.eye(256)) > 60


def test_gptq_uses_the_correlation_of_its_inputs():
    torch.manual_seed(0)
    inputs = torch.randn(2000, 20) @ torch.randn(20, 200) + 0.3 * torch.randn(2000, 200)
    weight = torch.randn(200, 32)
    aware, blind = (
        rounding_snr(weight, *blocks.fit_gptq(weight, BusiestFirst(covariance), BLOCK), inputs)
        for covariance in (inputs.T.cov(), torch.eye(200))
    )
    assert aware > blind + 8 > 28


@pytest.mark.parametrize(
    ("variant", "floor"), [("fp16", 55), ("q8", 27), ("compact", 20), ("q4f16", 20), ("q4", 20)]
)
def test_variants_stay_close_to_the_source(bundle, variant, floor):
    assert read_manifest(bundle("tdt")).validation.variants[variant].snr_db > floor


def test_the_manifest_describes_the_quantized_graph(bundle):
    record = read_manifest(bundle("tdt")).variants["q4"]
    nodes = onnx.load(bundle("tdt") / record.files[0]).graph.node
    products = [{a.name: a.i for a in n.attribute} for n in nodes if n.op_type == "MatMulNBits"]
    found = record.quantization
    assert {(p["block_size"], p["accuracy_level"]) for p in products} == {
        (found.block_size, found.accuracy_level)
    }
    bits = np.average([p["bits"] for p in products], weights=[p["K"] * p["N"] for p in products])
    assert 4 < found.bits == pytest.approx(bits, abs=0.01)
    floats = onnx.load(bundle("tdt") / "onnx/encoder_model.onnx").graph.initializer
    total = sum(np.prod(tensor.dims) for tensor in floats if "." in tensor.name)
    assert found.share == pytest.approx(sum(p["K"] * p["N"] for p in products) / total, abs=1e-3)


@pytest.mark.parametrize(("decoder", "variant"), [("fp32", "q8"), ("q8", "q4")])
def test_decoder_option_overrides_the_variant(source, export, tmp_path, decoder, variant):
    made = export(source("tdt"), tmp_path / "out", variants=["fp32", variant], decoder=decoder)
    path = made.folder / made.manifest.interface.graphs[variant][1].path
    assert ("MatMulIntegerToFloat" in {node.op_type for node in onnx.load(path).graph.node}) == (
        decoder == "q8"
    )
    zeros = np.zeros((2, 3, 64), np.float32)
    feed = {"encoder_outputs": zeros[0, :, None], "input_ids": np.array([[1], [2], [1]])}
    logits = run_graph(path, **feed, state_h=zeros, state_c=zeros)["token_logits"]
    assert np.allclose(logits[0], logits[2], atol=1e-5)
    assert not np.allclose(logits[0], logits[1], atol=1e-2)


@pytest.mark.parametrize("kind", ["tdt", "rnnt"])
@pytest.mark.slow
def test_biases_that_are_all_zero_can_be_quantized(export, tmp_path, kind):
    model, extractor = models.build_transformers(kind)
    for name, parameter in model.named_parameters():
        if "bias" in name and "norm" not in name:
            parameter.data.zero_()
    source = models.save_transformers(tmp_path / "model", model, extractor)
    report = export(source, tmp_path / "out", variants="q8,q4").manifest.validation
    assert report.variants["q8"].snr_db > 27
    assert report.variants["q4"].snr_db > 18


@pytest.mark.skipif("VK_ICD_FILENAMES" not in os.environ, reason="needs lavapipe")
def test_half_variants_hold_in_real_half_arithmetic(bundle):
    printed = python(
        Path(models.__file__).with_name("half.py"), bundle("tdt"), "fp16", "q4f16"
    ).stdout
    fp16, q4f16 = (float(line.split()[1]) for line in printed.splitlines())
    assert 45 < fp16 < read_manifest(bundle("tdt")).validation.variants["fp16"].snr_db
    assert q4f16 > 20
