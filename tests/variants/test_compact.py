"""Coded weights, and the sharing out of bits."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import models

from asrport import verify_bundle
from asrport.artifacts.manifest import read_manifest
from asrport.contract.recipe import Recipe
from asrport.contract.weights import Probe, Sensitivity
from asrport.errors import GateError, OptionError
from asrport.export.folding import FoldedWeights
from asrport.export.measuring import empty_modules, load_part
from asrport.export.sensitivity import measure_sensitivity
from asrport.recipes.resolve import resolve_recipe
from asrport.recipes.working import opened_source
from asrport.support.cache import open_cache
from asrport.variants.formats.codebooks import DEVIATION, codebook
from asrport.variants.quantizers.compact import (
    DEFAULT_BITS,
    PRECISIONS,
    nearest_codes,
    tuple_lengths,
)


@pytest.mark.parametrize("length", [3, 4, 5, 6])
def test_codebooks_are_as_exact_as_the_allotment_assumes_and_cannot_saturate(length):
    tuples = np.random.default_rng(0).normal(0, DEVIATION, (5000, length))
    error = np.square(codebook(length)[nearest_codes(tuples)] - tuples).mean()
    assert 10 * np.log10(DEVIATION**2 / error) == pytest.approx(PRECISIONS[length].snr_db, abs=0.6)
    assert np.abs(codebook(length)).max() <= 64


@given(st.floats(2.7, 8), st.integers(0, 99))
def test_bits_go_to_the_sensitive_and_stay_within_the_budget(bits, seed):
    harms = np.sort(np.random.default_rng(seed).lognormal(0, 3, 40))
    found = {str(n): Sensitivity(np.full(240, harm), 64) for n, harm in enumerate(harms)}
    costs = [np.minimum(16 / row, 8).mean() for row in tuple_lengths(found, bits).values()]
    assert costs == sorted(costs)
    assert bits - 0.05 < np.mean(costs) <= bits + 1e-4


@pytest.mark.parametrize("of_weights", [False, True])
def test_a_measured_harm_is_what_noise_in_that_product_does(source, of_weights):
    with (
        open_cache() as cache,
        opened_source(resolve_recipe(source("ctc")), cache, False) as opened,
    ):
        weights = FoldedWeights(opened[1].spec, opened[1].load().tensors, None)
        batch = torch.from_numpy(models.random_features([800] * 4, 80)[0])
        found = {}
        for products in measure_sensitivity(weights, [batch], Probe(32, of_weights, 4)):
            found |= products
        parts = {part: weights.part(part) for part in weights.parts}

    def output(noisy=None):
        encoder, layer = empty_modules(weights.spec)
        load_part(encoder.subsampling, "subsampling", parts["subsampling"])
        shared, rows, _ = encoder.prepare(batch, torch.full((4,), 800))
        for part in ("layers.0", "layers.1"):
            load_part(layer, part, parts[part])
            hooks = [
                module.register_forward_hook(lambda m, x, y: y + 0.01 * noise(m, x[0], y))
                for name, module in layer.named_modules(prefix=part)
                if name == noisy
            ]
            (rows,) = layer(*shared, rows)
            [hook.remove() for hook in hooks]
        return rows @ torch.from_numpy(parts["head"]["head.weight"])

    def noise(product, rows, result):
        if of_weights:
            return (rows - rows.mean(0)) @ (product.weight * torch.randn_like(product.weight))
        return torch.randn_like(result) * (rows.var(0) @ product.weight.square()).sqrt()

    torch.manual_seed(0)
    for name in ("layers.0.attention.qkv", "layers.0.conv.down", "layers.1.ff2.up"):
        caused = float((output(name) - output()).square().sum()) / 0.01**2
        assert found[name].harms.sum() == pytest.approx(caused, rel=0.35)


def test_loading_leaves_only_the_operators_of_q8(bundle, tmp_path):
    def loaded(suffix):
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = str(tmp_path / suffix), 3
        onnxruntime.InferenceSession(bundle("tdt") / f"onnx/encoder_model_{suffix}.onnx", options)
        graph = onnx.load(tmp_path / suffix, load_external_data=False).graph
        assert not [tensor for tensor in graph.initializer if "code" in tensor.name]
        return Counter(node.op_type for node in graph.node)

    assert loaded("compact") == loaded("quantized")


def test_more_bits_give_a_larger_and_truer_file(source, export, tmp_path):
    few, many = (
        export(source("ctc"), tmp_path / str(bits), variants="compact", bits=bits).manifest
        for bits in (3.3, 5.5)
    )
    assert few.variants["compact"].quantization.bits < 4
    assert many.variants["compact"].quantization.bits > 5
    assert (
        many.validation.variants["compact"].snr_db > few.validation.variants["compact"].snr_db + 5
    )
    with pytest.raises(OptionError, match="--bits is for compact"):
        resolve_recipe(source("ctc"), bits=4)


def test_five_level_weights_are_kept_in_under_three_bits(source, export, tmp_path):
    bark = models.save_bark(tmp_path / "bark", source("tdt"))
    options = {"variants": "compact", "decoder": "fp32", "trust_remote_code": True}
    manifest = export(bark, tmp_path / "out", **options).manifest
    graph = onnx.load(tmp_path / "out" / manifest.variants["compact"].files[0]).graph
    codes = next(t for t in graph.initializer if t.name == "layers.1.ff1.up.codes")
    assert 8 * len(codes.raw_data) / (64 * 128) < 2.8
    assert manifest.validation.variants["compact"].snr_db > 33


def test_barks_recipe_has_the_small_decoder_in_compact_alone(source, export, tmp_path):
    options = {"source": source("tdt"), "validate": False}
    # As the first release's recipe said it.
    export("bark", tmp_path / "out", variants="q8", decoder="fp32", **options)
    variants = export("bark", tmp_path / "out", variants="compact", **options).manifest.variants
    assert {name: v.decoder for name, v in variants.items()} == {"q8": "fp32", "compact": "q8"}
    with pytest.raises(OptionError, match="another decoder"):
        export("bark", tmp_path / "out", variants="q4", decoder="fp32", **options)
    with pytest.raises(OptionError, match="Unknown variant 'q9'"):
        resolve_recipe(Recipe(name="a", source={"location": "a/b"}, decoder={"q9": "fp32"}))


def test_five_level_weights_are_not_built_again_with_more_bits(source, export, tmp_path):
    bark = models.save_bark(tmp_path / "bark", source("tdt"))
    gates = {"min_snr_db": {"compact": 90}}
    recipe = Recipe(name="strict", source={"location": str(bark)}, gates=gates)
    with pytest.raises(GateError, match="compact: its SNR"):
        export(recipe, tmp_path / "out", variants="compact", trust_remote_code=True)
    assert read_manifest(tmp_path / "out.failed").settings.bits is None


def test_it_grows_to_keep_its_gates_unless_its_size_was_chosen(source, bundle, export, tmp_path):
    usual = read_manifest(bundle("ctc")).validation.variants["compact"].snr_db
    gates = {"min_snr_db": {"compact": usual + 1}}
    recipe = Recipe(name="strict", source={"location": str(source("ctc"))}, gates=gates)
    export(recipe, tmp_path / "out", variants="fp32,compact")
    manifest = verify_bundle(tmp_path / "out").manifest
    assert manifest.variants["compact"].quantization.bits > 5
    assert (manifest.status, manifest.settings.bits) == ("passed", 5.2)
    assert not (tmp_path / "out.failed").exists()
    with pytest.raises(GateError, match="compact: its SNR"):
        export(recipe, tmp_path / "chosen", variants="compact", bits=DEFAULT_BITS)
