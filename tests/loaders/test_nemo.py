"""`.nemo` archives against NeMo itself."""

import io
import json
import shutil
import tarfile

import numpy as np
import pytest
import torch
from nemo.collections.asr.models import ASRModel
from support import models
from support.nemo_models import FA32M, STREAMING, build_nemo, repacked, save_nemo
from support.running import HEAVY, cli, python, run_graph, signature

import asrport
from asrport.artifacts.assembling import recipe_toml
from asrport.errors import OptionError, SourceError
from asrport.loaders.nemo import archive as nemo_archive
from asrport.recipes.resolve import list_recipes

FA32M_GRAPH = "fastconformer_fa32m_ctc_fixed2005_len_fp32_full_io.onnx"
CLASSIC = {"subsampling": "striding", "subsampling_factor": 4, "conv_kernel_size": 31}
LOCAL = {"self_attention_model": "rel_pos_local_attn", "att_context_size": [6, 6]}
# Each row: how NeMo builds it, and the export's options.
MATRIX = {
    "classic characters": ({"head": "ctc", "tokenizer": "char", **CLASSIC}, {}),
    "causal classic": (
        {"head": "transducer", "tokenizer": "unigram", "causal_downsampling": True, **CLASSIC}
        | {"att_context_size": [9, 2], "conv_context_size": [20, 10], "activation": "tanh"},
        {},
    ),
    "sparse durations": (
        {"head": "transducer", "durations": (0, 2, 5), "lstm_layers": 2, "mels": 128}
        | {"use_bias": False, "xscaling": False, "untie_biases": False},
        {},
    ),
    "local aggregate": ({"tokenizer": "agg", "durations": (1, 2), **LOCAL}, {}),
    "local aggregate ctc": ({"tokenizer": "agg", **LOCAL}, {"head": "ctc"}),
    "long form": ({"head": "ctc", "global_tokens": 1, **LOCAL}, {}),
    "unified": (
        {"head": "transducer", "att_context_style": "chunked_limited_with_rc"}
        | {"att_chunk_context_size": [[70], [1, 2], [0, 1]], "conv_context_style": "dcc"},
        {},
    ),
    "chunked": ({"normalize": "NA", "tokenizer": "char", **STREAMING}, {"context": (70, 1)}),
    "left only": ({"head": "ctc", "att_context_size": [[-1, 3], [5, -1]]}, {"context": (5, -1)}),
}


@pytest.mark.parametrize("name", MATRIX)
def test_matrix_matches_nemo(export, tmp_path, name):
    settings, options = MATRIX[name]
    model = build_nemo(tmp_path, seed=len(name), **settings)
    made = export(save_nemo(model, tmp_path / "my model.nemo"), tmp_path / "out", **options)
    report = made.manifest.validation
    assert report.variants["fp32"].exact == 4
    assert report.source_nonempty >= 3
    # Once more by NeMo's public route, which shares nothing with our validation.
    if "context" in options:
        model.encoder.set_default_att_context_size(list(options["context"]))
    samples = models.short_clips()[1].read(16000)
    if "head" in options:  # NeMo cannot switch an aggregate tokenizer's decoding to CTC
        signal = {"input_signal": torch.from_numpy(samples)[None]}
        encoded, _ = model(**signal, input_signal_length=torch.tensor([len(samples)]))
        heard = model.ctc_decoder(encoder_output=encoded)[0]
    else:
        heard = model.transcribe([samples], verbose=False, return_hypotheses=True)[0].y_sequence
    recognizer = asrport.Recognizer(made.folder, "fp32")
    _, decoded = recognizer.engine.recognize(*recognizer.front_end(samples))
    if recognizer.engine.head.spec.kind == "ctc":
        assert decoded.tokens == heard.argmax(1).tolist()
    else:
        assert [emission.token for emission in decoded.emissions] == heard.tolist()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.slow
def test_half_weights_in_a_gzipped_archive(streaming_nemo, export, tmp_path, dtype):
    model = ASRModel.restore_from(streaming_nemo).to(dtype)
    archive = repacked(save_nemo(model, tmp_path / "a.nemo"), tmp_path / "b.nemo", mode="w:gz")
    made = export(archive, tmp_path / "out", head="ctc", variants="fp32")
    assert made.manifest.validation.variants["fp32"].exact == 4


def test_unpacked_archive_gives_the_same_graph(streaming_nemo, export, tmp_path):
    with tarfile.open(streaming_nemo) as tar:
        tar.extractall(tmp_path / "unpacked", filter="data")
    records = [
        export(
            path, tmp_path / f"out{n}", head="ctc", variants="fp32", validate=False
        ).manifest.files
        for n, path in enumerate((streaming_nemo, tmp_path / "unpacked"))
    ]
    graphs = [[file for file in files if "onnx" in file.path] for files in records]
    assert graphs[0] == graphs[1] != []


@pytest.fixture(scope="module")
def fa32m(once):
    def make(folder):
        model = build_nemo(folder, **FA32M)
        archive = save_nemo(model, folder / "stand-in.nemo")
        result = cli("export", "fa32m", "--fixed-frames", 2005, "--source", archive, cwd=folder)
        assert "NeMo" not in result.stdout + result.stderr

    return once("fa32m", make)


@pytest.mark.slow
def test_fa32m_has_the_cards_files(fa32m):
    folder = fa32m / "out/fa32m"
    assert {path.name for path in folder.iterdir()} == {
        *(FA32M_GRAPH, f"{FA32M_GRAPH}.data", "tokens.json", "preprocessor.json"),
        *("mel_filters_slaney_80x257.json", "parity_full32_len_fp32.json", "export_manifest.json"),
        *("README.md", "NOTICE", "fixture", "export"),
    }
    assert signature(folder / FA32M_GRAPH) == [
        [
            ("processed_signal", "float", ["batch", 80, 2005]),
            ("processed_signal_length", "int64", ["batch"]),
        ],
        [("logits", "float", ["batch", 252, 1025]), ("encoded_lengths", "int64", ["batch"])],
    ]
    tokens, preprocessor, filters, parity = (
        json.loads(next(folder.glob(f"{name}*.json")).read_text("utf-8"))
        for name in ("tokens", "preprocessor", "mel_filters", "parity")
    )
    special = [tokens["tokens"][index] for index in tokens["special_ids"]]
    assert (special, tokens["blank_id"]) == (["<unk>", "<pad>", "<fa-IR>", "<blank>"], 1024)
    assert (preprocessor["pad_mode"], preprocessor["normalize"]) == ("reflect", "NA")
    assert np.shape(filters) == (80, 257)
    assert parity["exact_transcript_parity"] == parity["argmax_step_agreement"] == 1
    assert parity["onnx_nonempty"] == len(parity["rows"]) == 32
    longest = max(parity["rows"], key=lambda row: row["seconds"])
    assert longest["argmax_steps"] >= longest["seconds"] * 12.5 > 500
    assert python(folder / "export/ctc.py", folder, folder / "fixture/audio.flac").stdout.strip()


@torch.no_grad()
@pytest.mark.slow
def test_fa32m_matches_nemo_at_every_remainder(fa32m):
    model = ASRModel.restore_from(fa32m / "stand-in.nemo").eval()
    lengths = [*range(297, 305), 1, 2005]
    features, _ = models.random_features(lengths, 80, junk=1e4, frames=2005)
    signal = features.transpose(0, 2, 1) * 2 - 8
    logits, encoded_lengths = run_graph(
        fa32m / "out/fa32m" / FA32M_GRAPH,
        processed_signal=signal,
        processed_signal_length=np.array(lengths),
    ).values()
    for row, length in enumerate(lengths):
        alone = torch.from_numpy(signal[[row], :, :length])
        encoded, count = model.encoder(audio_signal=alone, length=torch.tensor([length]))
        expected = model.ctc_decoder(encoder_output=encoded)[0].numpy()
        assert encoded_lengths[row] == count == len(expected)
        np.testing.assert_allclose(logits[row, : len(expected)], expected, atol=1e-4)
        np.testing.assert_array_equal(logits[row, : len(expected)].argmax(1), expected.argmax(1))


@pytest.mark.slow
def test_fa32m_through_the_hub(fa32m, hub, tmp_path):
    recipe, options = list_recipes()["fa32m"], {"env": hub.environment, "cwd": tmp_path}
    archive = (fa32m / "stand-in.nemo").read_bytes()
    files = {
        recipe.source.file: archive,
        "README.md": b"---\nlicense: mit\n---\n",
        "other.nemo": b"",
    }
    hub.host(recipe.source.location, files)
    assert recipe.source.sha256 in cli("export", "fa32m", ok=False, **options).stderr
    # The same recipe with the stand-in's hash, since the real archive cannot be had.
    text = recipe_toml(recipe).decode().replace(recipe.source.sha256, hub.store(archive))
    (tmp_path / "fa32m.toml").write_text(text)
    result = cli("export", "fa32m.toml", "--fixed-frames", 2005, **options)
    assert "visualears-benchmark-269-gold" in result.stderr
    assert "Going on with the built-in clips" in result.stderr
    manifest = asrport.verify_bundle(tmp_path / "out/fa32m").manifest
    assert (manifest.settings.license, manifest.validation.synthetic) == ("mit", True)
    assert manifest.validation.variants["fp32"].step_agreement == 1


def test_unsupported_settings_are_listed_together(streaming_nemo, tmp_path):
    def edit(config):
        config["encoder"] |= {
            "self_attention_model": "abs_pos",
            "reduction": "pooling",
            "reduction_factor": 2,
            "novel": 1,
        }
        config["preprocessor"]["window"] = "hamming"
        config["joint"]["_target_"] = "os.system"
        config["train_ds"] = {"loader": {"_target_": "builtins.eval"}}
        config["sample_rate"] = "${oc.env:HOME}"
        config["adapters"] = {"mine": {}}

    with pytest.raises(SourceError) as refusal:
        asrport.export_model(
            repacked(streaming_nemo, tmp_path / "odd.nemo", edit), tmp_path / "out"
        )
    expected = ("abs_pos", "pooling", "encoder.novel", "hamming", "os.system", "builtins.eval")
    assert all(word in str(refusal.value) for word in (*expected, "oc.env", "adapters"))


class Payload:
    def __reduce__(self):
        return pytest.fail, ("the pickle was run",)


def with_weights(change):
    def edit(members):
        state, saved = torch.load(io.BytesIO(members["./model_weights.ckpt"])), io.BytesIO()
        change(state)
        torch.save(state, saved)
        members["./model_weights.ckpt"] = saved.getvalue()

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda members: members.update({"../escape": b""}), "outside path"),
        (lambda members: members.pop("./model_weights.ckpt"), "has no model_weights"),
        (lambda members: members.update({f"f{n}": b"" for n in range(1001)}), "limits"),
        (lambda m: m.update({"./model_config.yaml": b"!!python/name:os.system"}), "plain YAML"),
        (lambda m: m.update({"./model_config.yaml": b"a: &a [*a]"}), "entries"),
        (with_weights(lambda state: state.update(evil=Payload())), "plain tensors"),
        (with_weights(lambda s: s.update({"encoder.adapter": torch.ones(1)})), "unused.*adapter"),
        (with_weights(lambda s: s.pop("encoder.layers.1.norm_out.bias")), "missing.*norm_out"),
        (with_weights(lambda s: s["joint.enc.bias"].fill_(torch.nan)), "joint.enc.bias holds NaN"),
    ],
)
def test_bad_archives_are_refused(streaming_nemo, export, tmp_path, edit, message):
    archive = repacked(streaming_nemo, tmp_path / "bad.nemo", edit_members=edit)
    with pytest.raises(SourceError, match=message):
        export(archive, tmp_path / "out", variants="fp32")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kept", [0, 300, 30_000, -30_000])
def test_truncated_archives_are_refused(streaming_nemo, export, tmp_path, kept):
    (tmp_path / "cut.nemo").write_bytes(streaming_nemo.read_bytes()[:kept])
    with pytest.raises(SourceError, match="truncated"):
        export(tmp_path / "cut.nemo", tmp_path / "out")


def test_oversized_weights_are_refused_unread(streaming_nemo, monkeypatch):
    monkeypatch.setattr(nemo_archive, "MAX_WEIGHT_BYTES", 1000)
    with pytest.raises(SourceError, match="past the limits"):
        asrport.inspect_source(streaming_nemo)


def test_missing_nemo_is_reported_before_exporting(streaming_nemo, tmp_path):
    result = cli("export", streaming_nemo, without="nemo", ok=False, cwd=tmp_path)
    assert "`nemo` extra" in result.stderr
    assert "Tracing" not in result.stderr


def test_archives_as_fine_tuning_and_repacking_leave_them(streaming_nemo, source, tmp_path):
    def edit(config):
        config["optim"] = {"_target_": "torch.optim.AdamW"}

    def add_resource_forks(members):
        members |= {f"._{name[2:]}": b"fork" for name in members}

    folder = shutil.copytree(source("tdt"), tmp_path / "both")
    repacked(streaming_nemo, folder / "model.nemo", edit, add_resource_forks)
    assert asrport.inspect_source(folder).format == "transformers"
    assert asrport.inspect_source(folder, head="ctc").spec.head.classes == 132
    model = build_nemo(tmp_path, "ctc", "char")
    model.change_vocabulary(list(" абв"))
    assert asrport.inspect_source(save_nemo(model, tmp_path / "ru.nemo")).spec.head.classes == 5


def test_inspect_and_wrong_choices(streaming_nemo, source):
    found = asrport.inspect_source(streaming_nemo)
    assert (found.heads, found.contexts[0]) == (("transducer", "ctc"), (70, 13))
    assert found.exports["--streaming"] is None
    assert "normalises" in found.exports["--layout onnx-asr"]
    assert "cannot stream" in asrport.inspect_source(source("tdt")).exports["--streaming"]
    with pytest.raises(OptionError, match="70,13  70,6"):
        asrport.inspect_source(streaming_nemo, context=(56, 13))
    with pytest.raises(OptionError, match="only a transducer head"):
        asrport.inspect_source(source("tdt"), head="ctc")


def test_inspecting_an_archive_loads_no_heavy_library(nemo_source):
    code = "import asrport, sys; print(asrport.inspect_source(sys.argv[1]).heads, *sys.modules)"
    heads, *modules = python("-c", code, nemo_source("tdt")).stdout.split()
    assert heads == "('transducer',)"
    assert not set(HEAVY.split(",")) & set(modules)
