"""Configs and checkpoints in the forms that NVIDIA publishes and that training leaves."""

import shutil
from pathlib import Path

import lightning
import pytest
import torch
import yaml
from nemo.collections.asr.models import ASRModel
from support.nemo_models import build_from_config, build_nemo, repacked, save_nemo, worst_difference
from support.running import cli

import asrport
from asrport.errors import SourceError

# The configs of four NVIDIA checkpoints, where a checkout has them beside it.
PUBLISHED = sorted((Path(__file__).parents[3] / "shared/cases/configs").glob("*.yaml"))
MODELS = "nemo.collections.asr.models"
UNUSED_CTC = {"_target_": "nemo.collections.asr.modules.ConvASRDecoder", "feat_in": None}


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_published_config_matches_nemo_at_a_small_size(export, tmp_path, path):
    config = yaml.safe_load(path.read_text("utf-8"))
    config["encoder"] |= {"n_layers": 2, "d_model": 64, "subsampling_conv_channels": 16}
    config["model_defaults"]["enc_hidden"] = 64
    if "Hybrid" in config["target"]:
        config["aux_ctc"]["decoder"] |= {"feat_in": 64, "num_classes": -1}
    model = build_from_config(tmp_path, config)
    archive = save_nemo(model, tmp_path / "small.nemo")
    heads = asrport.inspect_source(archive).heads
    assert heads == (("transducer", "ctc") if "Hybrid" in config["target"] else ("transducer",))
    for head in heads:
        made = export(archive, tmp_path / head, head=head)
        assert (made.manifest.status, made.manifest.validation.source_nonempty) == ("passed", 4)
        assert worst_difference(made.folder, model) < 2e-4


@pytest.mark.parametrize(
    "change",
    [
        {"aux_ctc": {"ctc_loss_weight": 0.3, "decoder": UNUSED_CTC}},
        {"target": f"{MODELS}.asr_eou_models.EncDecRNNTBPEEOUModel"},
        {"target": "__main__.MyModel"},
        # NeMo takes a TDT's durations from its loss, whatever `decoding` says.
        {
            "loss": {"loss_name": "tdt", "tdt_kwargs": {"durations": [0, 1, 2, 4, 8]}},
            "decoding": {"strategy": "beam", "temperature": 2.0, "durations": [0, 1, 2, 3, 4]},
        },
    ],
    ids=["unused aux_ctc", "end of utterance", "own subclass", "durations of the loss"],
)
def test_what_leaves_the_computation_alone_exports(nemo_source, export, tmp_path, change):
    archive = repacked(
        nemo_source("tdt"), tmp_path / "a.nemo", lambda config: config.update(change)
    )
    manifest = export(archive, tmp_path / "out", variants="fp32").manifest
    assert (manifest.status, manifest.validation.variants["fp32"].exact) == ("passed", 4)
    assert manifest.interface.model.head.durations[-1] == (8 if "loss" in change else 4)


def test_a_hybrids_tensors_outweigh_a_stale_target(streaming_nemo, tmp_path):
    stale = {"target": f"{MODELS}.rnnt_bpe_models.EncDecRNNTBPEModel"}
    archive = repacked(streaming_nemo, tmp_path / "a.nemo", lambda config: config.update(stale))
    assert asrport.inspect_source(archive).heads == ("transducer", "ctc")


def test_what_changes_the_computation_is_listed(nemo_source, tmp_path):
    def edit(config):
        config["target"] = f"{MODELS}.EncDecHybridRNNTCTCBPEModelWithPrompt"
        config["encoder"] |= {
            "self_attention_model": "rel_pos_local_attn",
            "global_attn_separate": True,
        }
        config["encoder"] |= {"att_context_size": [8, 8], "conv_norm_type": "group_norm4"}
        config["decoder"]["prednet"]["context_size"] = 2
        config["joint"]["jointnet"]["novel"] = 1
        config["loss"] = {"loss_name": "multiblank_rnnt"}

    with pytest.raises(SourceError) as refusal:
        asrport.inspect_source(repacked(nemo_source("rnnt"), tmp_path / "a.nemo", edit))
    for cause in ("prompt", "attn_separate", "group_norm4", "context_size", "novel", "multiblank"):
        assert cause in str(refusal.value)


@pytest.fixture(scope="module")
def checkpoint(once, nemo_source):
    """What Lightning saves for the tiny TDT model, with an optimizer's and a callback's state."""

    def make(folder):
        model = ASRModel.restore_from(nemo_source("tdt"))
        callback = lightning.pytorch.callbacks.ModelCheckpoint(folder)
        trainer = lightning.Trainer(accelerator="cpu", logger=False, callbacks=[callback])
        trainer.strategy.connect(model)
        trainer.strategy.optimizers = [torch.optim.AdamW(model.parameters())]
        trainer.save_checkpoint(folder / "epoch=3-last.ckpt", weights_only=False)

    return once("lightning", make) / "epoch=3-last.ckpt"


def test_a_training_checkpoint_gives_its_archives_graphs(checkpoint, nemo_source, export, tmp_path):
    archive = nemo_source("tdt")
    graphs = []
    for number, tokenizer in enumerate([None, archive, archive.with_suffix("") / "tokenizer"]):
        model = checkpoint if tokenizer else archive
        made = export(model, tmp_path / str(number), variants="fp32", tokenizer=tokenizer)
        assert made.manifest.status == "passed"
        assert str(archive.parent) not in made.manifest.model_dump_json()
        graphs.append([f for f in made.manifest.files if f.path.startswith(("onnx/", "tokens"))])
    assert graphs[0] == graphs[1] == graphs[2] != []


def test_a_training_checkpoint_needs_its_own_tokenizer(checkpoint, tmp_path):
    with pytest.raises(SourceError, match=r"Lightning training checkpoint.*--tokenizer"):
        asrport.inspect_source(checkpoint)
    build_nemo(tmp_path, tokenizer="unigram")
    with pytest.raises(SourceError, match="not the tokenizer"):
        asrport.inspect_source(checkpoint, tokenizer=tmp_path / "tokenizer/tokenizer.model")


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return shutil.copy, (__file__, str(self.marker))


def test_a_training_checkpoints_code_is_never_run(checkpoint, tmp_path):
    torch.save({"state_dict": {}, "callbacks": Payload(tmp_path / "ran")}, tmp_path / "bad.ckpt")
    with pytest.raises(SourceError, match="without the model's config"):
        asrport.inspect_source(tmp_path / "bad.ckpt")
    assert not (tmp_path / "ran").exists()
    (tmp_path / "cut.ckpt").write_bytes(checkpoint.read_bytes()[:-999])
    with pytest.raises(SourceError, match="truncated"):
        asrport.inspect_source(tmp_path / "cut.ckpt")


@pytest.mark.slow
def test_our_message_is_the_last_thing_printed(nemo_source, clips, tmp_path):
    shutil.copy(nemo_source("ctc"), tmp_path / "a.nemo")
    (tmp_path / "r.toml").write_text(
        "[source]\nlocation = 'a.nemo'\n[gates.min_snr_db]\nfp32 = 199"
    )
    environment = {"XDG_CACHE_HOME": str(tmp_path / "cache")}  # so that NeMo and the tracer load
    arguments = ("export", "r.toml", "--variants", "fp32", "--clips", clips)
    failed = cli(*arguments, cwd=tmp_path, env=environment, ok=False)
    assert failed.stderr.splitlines()[-1].startswith("The bundle is marked as failed")
