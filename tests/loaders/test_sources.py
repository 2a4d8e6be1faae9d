"""transformers folders and Bark."""

import json
import shutil

import onnx
import pytest
from safetensors.torch import load_file, save_file
from support import models
from support.running import cli

import asrport
from asrport.errors import SourceError
from asrport.recipes.resolve import list_recipes

BARK = list_recipes()["bark"].source


@pytest.fixture
def folder(source, tmp_path):
    return shutil.copytree(source("tdt"), tmp_path / "model")


@pytest.mark.parametrize(
    ("pin", "message"),
    [
        ('file = "modle.nemo"', "has no modle.nemo"),
        ('sha256 = "ab"', "sha256 needs `file`"),
        ('file = "model.safetensors"\nsha256 = "ab"', "the recipe pins ab"),
    ],
)
def test_a_recipes_pin_is_never_ignored(folder, pin, message):
    (folder / "r.toml").write_text(f'[source]\nlocation = "."\n{pin}')
    with pytest.raises(asrport.AsrportError, match=message):
        asrport.inspect_source(folder / "r.toml")


def test_one_file_of_a_folder_is_not_called_damaged(folder):
    with pytest.raises(SourceError, match="Give the folder"):
        asrport.inspect_source(folder / "model.safetensors")


def test_the_bark_recipe_needs_no_trust_for_a_source_without_code(folder):
    assert asrport.inspect_source("bark", source=folder).format == "transformers"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("joint.head.bias"), r"missing \(1\): joint.out.bias"),
        (
            lambda state: state.update(extra=state["joint.head.bias"].clone()),
            r"unused \(1\): extra",
        ),
    ],
)
def test_weights_are_loaded_strictly(folder, export, tmp_path, change, message):
    state = {
        name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()
    }
    change(state)
    save_file(state, folder / "model.safetensors")
    with pytest.raises(SourceError, match=message):
        export(folder, tmp_path / "out")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_truncated_file_is_named(folder, export, tmp_path, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-99])
    with pytest.raises(SourceError, match=name):
        export(folder, tmp_path / "out")


def test_unsupported_transformers_settings_are_listed_together(folder):
    config = json.loads((folder / "config.json").read_text())
    config["encoder_config"] |= {"hidden_act": "gelu", "subsampling_conv_stride": 3}
    (folder / "config.json").write_text(json.dumps(config | {"durations": [0, 1, 2, 4, 8]}))
    with pytest.raises(SourceError, match=r"(?s)gelu.*stride is 3.*durations"):
        asrport.inspect_source(folder)


def test_sharded_bfloat16_weights_without_biases(export, tmp_path):
    settings = {"attention_bias": False, "convolution_bias": False, "scale_input": True}
    model, extractor = models.build_transformers("ctc", num_mel_bins=128, **settings)
    folder = models.save_transformers(tmp_path / "model", model.bfloat16(), extractor)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="100KB")
    assert export(folder, tmp_path / "out").manifest.validation.variants["fp32"].exact == 4


@pytest.fixture
def bark_hub(hub, source, tmp_path):
    files = models.save_bark(tmp_path / "bark-files", source("tdt"), with_tokenizer=False)
    (files / "coreml").mkdir()
    (files / "coreml/weights.bin").write_bytes(b"large")
    hub.host(BARK.location, files, BARK.revision)
    hub.host(BARK.processor, source("tdt"), BARK.processor_revision)
    (files / "bark_loader.py").write_text("open('ran', 'w').close()")
    for ref in ("85db2ad", "main"):
        hub.host(BARK.location, files, ref=ref)
    return hub


@pytest.mark.slow
def test_bark_through_the_hub(bark_hub, clips, tmp_path):
    options = {"env": bark_hub.environment, "cwd": tmp_path}
    cli(
        "export", "bark", "--rev", "85db2ad", "--variants", "all", "--calibration", clips, **options
    )
    folder = tmp_path / "out/bark"
    manifest = asrport.verify_bundle(folder).manifest
    assert not (tmp_path / "ran").exists()
    assert not [r for r in bark_hub.requests if "coreml" in r or "safetensors" in r]
    assert {name: v.decoder for name, v in manifest.variants.items()} == dict.fromkeys(
        ("fp32", "fp16", "q8", "q4f16"), "fp32"
    )
    assert (manifest.source.revision, manifest.validation.clips) == (BARK.revision, 21)
    assert manifest.validation.variants["q4f16"].snr_db > 33
    packed = onnx.load(folder / "onnx/encoder_model_q4f16.onnx").graph.initializer
    nibbles = onnx.numpy_helper.to_array(
        next(t for t in packed if t.name.endswith("ff1.down.packed"))
    )
    assert len(set((nibbles & 15).ravel())) == 5
    assert (
        json.loads((folder / "preprocessor_config.json").read_text())["leading_silence_seconds"]
        == 0.25
    )
    notice = (folder / "NOTICE").read_text()
    assert "Conway Research" in notice
    assert "A stand-in for Underdog Bark." in notice
    assert not list(folder.rglob("bark_loader*"))
    assert "passed" in cli("validate", folder, "--clips", clips, **options).stdout


def test_barks_code_runs_unasked_only_at_the_pinned_commit(bark_hub, tmp_path):
    head = bark_hub.repos[BARK.location].refs["main"]
    (tmp_path / "own.toml").write_text(
        f'[source]\nlocation = "{BARK.location}"\nrevision = "{head}"'
    )
    for arguments in (["bark", "--rev", "main"], ["bark", "--source", "bark-files"], ["own.toml"]):
        refusal = cli("export", *arguments, env=bark_hub.environment, cwd=tmp_path, ok=False)
        assert "--trust-remote-code" in refusal.stderr
    assert not (tmp_path / "ran").exists()
    assert not [request for request in bark_hub.requests if "/resolve/" in request]


def test_bark_from_a_folder(source, export, tmp_path):
    folder = models.save_bark(tmp_path / "bark", source("tdt"))
    made = export("bark", tmp_path / "out", source=folder, trust_remote_code=True)
    assert made.manifest.validation.variants["fp32"].exact == 4
    (folder / "model.bark").write_bytes(b"short")
    with pytest.raises(SourceError, match=r"could not unpack model\.bark"):
        export("bark", tmp_path / "out", source=folder, trust_remote_code=True)
