"""Parakeet's own weights, exported."""

from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from support import nemo_models, parakeet
from support.running import cli
from tokenizers import Tokenizer

import asrport
from asrport.artifacts.manifest import read_manifest
from asrport.loaders.pretrained.weights import TO_NEMO
from asrport.network.tensors import renamed
from asrport.validate.metrics import words_of

pytestmark = pytest.mark.real
V3_CONFIG = Path(__file__).parents[3] / "shared/cases/configs/parakeet-tdt-0.6b-v3.yaml"
CTC = parakeet.REPOS["ctc"]


def test_parakeet_exports_goes_to_the_hub_and_comes_back(real_bundle, hub):
    folder = real_bundle("tdt")
    manifest = read_manifest(folder)
    report = manifest.validation
    assert report.variants["fp32"].exact == report.clips == 29
    assert manifest.status == "passed"
    assert report.source_wer < 0.04  # or the built-in clips are mispronounced
    assert report.variants["q8"].snr_db > 30
    assert manifest.variants["q8"].bytes <= 655e6
    assert (manifest.settings.license, len(manifest.settings.languages)) == ("cc-by-4.0", 25)
    cli("push", folder, "me/parakeet", env=hub.environment)
    cli("verify", "me/parakeet", env=hub.environment)
    heard = cli("transcribe", "me/parakeet", folder / "fixture/audio.flac", env=hub.environment)
    assert words_of(heard.stdout) == parakeet.FIXTURE_WORDS


def tokenizer_of(folder, size):
    """A SentencePiece model with the pieces of a transformers folder's tokenizer."""
    vocabulary, model = Tokenizer.from_file(str(folder / "tokenizer.json")), ModelProto()
    for index in range(size):
        kind = ModelProto.SentencePiece.NORMAL if index else ModelProto.SentencePiece.UNKNOWN
        model.pieces.add(piece=vocabulary.id_to_token(index), score=-index, type=kind)
    return model.SerializeToString()


def with_weights_of(folder, model, path):
    """NeMo saves its model with a transformers folder's weights."""
    names = TO_NEMO | {"^ctc": "decoder.decoder_layers.0", "^joint.out": "joint.joint_net.2"}
    state = {renamed(name, names): t for name, t in load_file(folder / "model.safetensors").items()}
    missing, unused = model.load_state_dict(state, strict=False)
    assert not unused
    assert all("featurizer" in name or "num_batches" in name for name in missing)
    return nemo_models.save_nemo(model, path)


def save_as_nemo(folder):
    source = parakeet.download("ctc")
    size = {"n_layers": 24, "d_model": 1024, "n_heads": 8, "subsampling_conv_channels": 256}
    model = nemo_models.build_nemo(folder, "ctc", tokenizer_of(source, 1024), **size)
    return with_weights_of(source, model, folder / "parakeet-ctc.nemo")


@pytest.mark.skipif(not V3_CONFIG.exists(), reason="needs Parakeet v3's model_config.yaml")
def test_v3_under_its_own_nemo_config_gives_the_same_words(real_bundle, tmp_path):
    source, config = parakeet.download("tdt"), yaml.safe_load(V3_CONFIG.read_text("utf-8"))
    model = nemo_models.build_from_config(tmp_path, config, tokenizer_of(source, 8192))
    archive = with_weights_of(source, model, tmp_path / "v3.nemo")
    del model
    made = asrport.export_model(archive, tmp_path / "out")
    assert made.manifest.status == "passed"
    words = []
    for folder in (made.folder, real_bundle("tdt")):
        recognizer = asrport.Recognizer(folder, "fp32")
        clips = parakeet.speech(english_only=True)
        words.append([words_of(recognizer.transcribe(clip.path).text) for clip in clips])
    assert words[0] == words[1]
    assert all(words[0])


def test_ctc_is_the_same_dynamic_fixed_and_from_a_nemo_file(clips, tmp_path):
    audio = [clip.read(16000) for clip in parakeet.speech(english_only=True)]
    fixed = {"fixed_frames": 3000, "skip_padding": True}
    texts = []
    for model, options in ((CTC, {}), (save_as_nemo(tmp_path), {}), (CTC, fixed)):
        made = asrport.export_model(
            model, tmp_path / "out", variants="fp32", clips=clips, **options
        )
        recognizer = asrport.Recognizer(made.folder, threads=torch.get_num_threads())
        texts.append(
            [recognizer.transcribe(samples).text for samples in audio[: 8 if options else None]]
        )
        del recognizer
    assert texts[0] == texts[1]
    assert texts[0][:8] == texts[2]
    assert all(texts[0])
