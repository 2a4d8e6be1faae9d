"""The exported graphs against transformers, at shapes that were never traced."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import models
from support.running import run_graph, signature

from asrport.artifacts.manifest import read_manifest
from asrport.client.features import FrontEnd
from asrport.client.graphs import Engine
from asrport.contract.graph import Interface
from asrport.contract.model import EncoderSpec
from asrport.validate.metrics import snr_db
from asrport.variants.catalog import VARIANTS

SUFFIXES = {
    "fp32": "",
    "fp16": "_fp16",
    "q8": "_quantized",
    "compact": "_compact",
    "q4f16": "_q4f16",
    "q4": "_q4",
}


def encode(folder, variant, features, mask):
    path = folder / f"onnx/encoder_model{SUFFIXES[variant]}.onnx"
    return run_graph(path, input_features=features, attention_mask=mask).values()


@torch.no_grad()
def source_encoding(folder, features):
    model = transformers.ParakeetForTDT.from_pretrained(folder)
    return model.get_audio_features(torch.from_numpy(features)).pooler_output.numpy()


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_has_the_cards_tensors(bundle, variant):
    folder, classes = bundle("tdt") / "onnx", len(models.PIECES) + 1
    assert signature(folder / f"encoder_model{SUFFIXES[variant]}.onnx") == [
        [
            ("input_features", "float", ["batch", "frames", 80]),
            ("attention_mask", "int64", ["batch", "frames"]),
        ],
        [
            ("encoder_outputs", "float", ["batch", "encoded_frames", 64]),
            ("encoder_lengths", "int64", ["batch"]),
        ],
    ]
    state = ("float", [2, "batch", 64])
    assert signature(folder / f"decoder_joint_model{SUFFIXES[variant]}.onnx") == [
        [
            ("encoder_outputs", "float", ["batch", 1, 64]),
            ("input_ids", "int64", ["batch", 1]),
            *((name, *state) for name in ("state_h", "state_c")),
        ],
        [
            ("token_logits", "float", ["batch", classes]),
            ("duration_logits", "float", ["batch", 5]),
            *((name, *state) for name in ("state_h_out", "state_c_out")),
        ],
    ]


def test_graphs_are_valid_and_float_ones_are_standard(bundle):
    paths = sorted(bundle("tdt").glob("onnx/*.onnx"))
    assert len(paths) == 2 * len(VARIANTS) + 1
    for path in paths:
        onnx.checker.check_model(path, full_check=True)
        model = onnx.load(path, load_external_data=False)
        opsets = {opset.domain: opset.version for opset in model.opset_import}
        assert (model.ir_version, opsets.pop("")) == (8, 18)
        is_float = path.stem.endswith(("model", "fp16", "preprocessor"))
        assert list(opsets) == ([] if is_float else ["com.microsoft"])


@pytest.mark.parametrize("frames", [1, 2, 7, 9, 300, 40_008])
def test_any_length_matches_the_source(bundle, source, frames):
    features, mask = models.random_features([frames], 80)
    encoded, lengths = encode(bundle("tdt"), "fp32", features, mask)
    assert lengths.tolist() == [-(-frames // 8)]
    np.testing.assert_allclose(encoded, source_encoding(source("tdt"), features), atol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_lengths_stay_exact_past_what_fp16_can_count(bundle, variant):
    lengths = [*range(2040, 2061), *range(4490, 4511, 3)]
    _, found = encode(bundle("tdt"), variant, *models.random_features(lengths, 80))
    assert found.tolist() == [-(-length // 8) for length in lengths]


@pytest.mark.parametrize(("variant", "floor"), [("fp16", 45), ("q8", 30)])
@pytest.mark.parametrize("frames", [5, 3064, 3072, 3080, 17_000])
def test_positions_hold_at_every_distance(bundle, variant, floor, frames):
    inputs = models.random_features([frames], 80)
    exact, found = (next(iter(encode(bundle("tdt"), v, *inputs)))[0] for v in ("fp32", variant))
    assert snr_db(exact, found) > floor


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("junk", [7500.0, np.nan])
def test_a_clip_is_the_same_alone_and_padded_in_a_batch(bundle, variant, junk):
    lengths = [*range(89, 97), 200]
    features, mask = models.random_features(lengths, 80, junk)
    features[-1] *= 50
    together, _ = encode(bundle("tdt"), variant, features, mask)
    for row, length in enumerate(lengths[:-1]):
        alone, _ = encode(bundle("tdt"), variant, features[[row], :length], mask[[row], :length])
        assert snr_db(alone[0], together[row, :12]) > (55 if "16" in variant else 80)


@given(st.integers(1, 3000), st.booleans(), st.sampled_from([4, 8]))
def test_length_arithmetic_is_that_of_the_convolutions(frames, causal, factor):
    spec = EncoderSpec(1, 8, 1, 8, 9, 4, "batch_norm", "striding", factor, 1, causal, *[False] * 3)
    signal = torch.zeros(1, 1, frames)
    for _ in range(spec.stages):
        padded = torch.nn.functional.pad(signal, (2 if causal else 1, 1))
        signal = torch.conv1d(padded, torch.ones(1, 1, 3), stride=2)
    assert spec.subsampled(frames) == signal.shape[2]


def test_fp16_keeps_what_could_overflow_in_fp32(export, tmp_path):
    model, extractor = models.build_transformers("tdt")
    model.encoder.subsampling.linear.weight.data *= 1e6
    folder = models.save_transformers(tmp_path / "loud", model, extractor)
    made = export(folder, tmp_path / "out", variants="fp16,q4f16")
    scopes = made.manifest.variants["fp16"].fp32_scopes
    assert {"subsampling", "layers.0.ff1", "layers.0.norm"} <= set(scopes)
    assert not [scope for scope in scopes if scope.startswith(("layers.1", "head"))]
    # The CPU provider would hide an overflow by computing in fp32; the reference evaluator cannot.
    from onnx.reference import ReferenceEvaluator

    features, mask = models.random_features([40], 80)
    evaluator = ReferenceEvaluator(onnx.load(made.folder / "onnx/encoder_model_fp16.onnx"))
    encoded, _ = evaluator.run(None, {"input_features": features, "attention_mask": mask})
    assert snr_db(source_encoding(folder, features)[0], encoded[0]) > 35


def test_shards_give_the_same_outputs(bundle, source, export, tmp_path):
    made = export(source("tdt"), tmp_path / "out", variants="fp32", max_shard_bytes=200_000)
    shards = sorted(made.folder.glob("onnx/encoder_model.onnx_data*"))
    assert [path.name.rpartition(".")[2] for path in shards[:3]] == [
        "onnx_data",
        "onnx_data_1",
        "onnx_data_2",
    ]
    assert max(path.stat().st_size for path in shards) <= 200_000
    moved = shutil.move(made.folder, tmp_path / "elsewhere")
    inputs = models.random_features([50, 33], 80)
    whole, sharded = (next(iter(encode(f, "fp32", *inputs))) for f in (bundle("tdt"), moved))
    np.testing.assert_array_equal(whole, sharded)


def test_front_end_graph_matches_the_source_in_a_padded_batch(bundle):
    clips = [clip.read(16000) for clip in models.short_clips()]
    expected = transformers.ParakeetFeatureExtractor()(clips, sampling_rate=16000)
    waveforms = np.ones((len(clips), max(map(len, clips))), np.float32)
    for row, clip in zip(waveforms, clips, strict=True):
        row[: len(clip)] = clip
    found = run_graph(
        bundle("tdt") / "onnx/preprocessor.onnx",
        waveforms=waveforms,
        waveform_lengths=np.array([len(clip) for clip in clips]),
    )
    np.testing.assert_array_equal(found["attention_mask"], expected["attention_mask"])
    np.testing.assert_allclose(found["input_features"], expected["input_features"], atol=5e-4)


@pytest.mark.parametrize("level", [0.0, 0.5])
def test_features_stay_bounded_on_constant_signals(bundle, level):
    spec = read_manifest(bundle("tdt")).interface.model.features
    features, valid = FrontEnd.from_bundle(bundle("tdt"), spec)(np.full(16000, level, np.float32))
    assert valid == 100
    assert np.abs(features).max() <= valid**0.5


@pytest.mark.parametrize("kind", ["tdt", "rnnt", "ctc"])
def test_each_head_decodes_as_its_source_does(bundle, kind):
    report = read_manifest(bundle(kind)).validation
    assert report.variants["fp32"].exact == report.variants["fp32"].same_text_from_audio == 4
    expected = json.loads((bundle(kind) / "fixture/expected.json").read_text("utf-8"))
    steps = [token for clip in expected["clips"].values() for token in clip["pytorch"]["tokens"]]
    assert 10 < steps.count(len(models.PIECES)) < 0.9 * len(steps)
    assert len(set(steps)) > 10


def test_fixed_batch_and_frames_leave_no_shape_arithmetic(source, export, tmp_path):
    made = export(source("ctc"), tmp_path / "out", variants="all", fixed_frames=203, batch_size=2)
    for name in VARIANTS:
        path = made.folder / f"model_ctc_fixed203_len_{name}_full_io.onnx"
        assert signature(path) == [
            [
                ("processed_signal", "float", [2, 80, 203]),
                ("processed_signal_length", "int64", [2]),
            ],
            [
                ("logits", "float", [2, 26, len(models.PIECES) + 1]),
                ("encoded_lengths", "int64", [2]),
            ],
        ]
        nodes = onnx.load(path, load_external_data=False).graph.node
        # compact's Ifs only order the loading of its weights.
        operators = {n.op_type for n in nodes if (name, n.op_type) != ("compact", "If")}
        assert not operators & {"Shape", "Range", "If", "Loop", "ConstantOfShape"}


def test_skip_padding_changes_no_valid_frame(source, export, tmp_path):
    outputs = []
    for skip in (False, True):
        folder = export(
            source("ctc"), tmp_path / str(skip), fixed_frames=400, skip_padding=skip
        ).folder
        interface = json.loads((folder / "export_manifest.json").read_text("utf-8"))["interface"]
        engine = Engine(folder, Interface.from_json(interface), "fp32")
        features, _ = models.random_features([400], 80)
        valid, raw = engine.run_encoder([(features[0], 99), (features[0], 17)])
        assert raw["log_probs"].shape[:2] == (2, 50)
        outputs.append(np.concatenate(valid))
    np.testing.assert_allclose(*outputs, atol=1e-4)
    assert not raw["log_probs"][:, 13:].any()
