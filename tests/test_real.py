"""Parakeet's own weights, exported."""

import pytest
import torch
from support import parakeet
from support.running import cli

import asrport
from asrport.artifacts.manifest import read_manifest
from asrport.validate.metrics import words_of

pytestmark = pytest.mark.real
CTC = parakeet.REPOS["ctc"]


def test_parakeet_exports_goes_to_the_hub_and_comes_back(real_bundle, hub):
    folder = real_bundle("tdt")
    manifest = read_manifest(folder)
    report = manifest.validation
    assert report.variants["fp32"].exact == report.judged_clips == 4
    assert report.variants["q8"].snr_db > 30
    assert manifest.variants["q8"].bytes <= 655e6
    assert (manifest.settings.license, len(manifest.settings.languages)) == ("cc-by-4.0", 25)
    cli("push", folder, "me/parakeet", env=hub.environment)
    cli("verify", "me/parakeet", env=hub.environment)
    heard = cli("transcribe", "me/parakeet", folder / "fixture/audio.flac", env=hub.environment)
    assert words_of(heard.stdout) == parakeet.FIXTURE_WORDS


def save_as_nemo(folder):
    """NeMo saves parakeet-ctc-0.6b's weights, with a tokenizer that has the same pieces."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from sentencepiece import sentencepiece_model_pb2
    from support import nemo_models
    from tokenizers import Tokenizer

    from asrport.loaders.pretrained import TO_NEMO
    from asrport.loaders.tensors import renamed

    vocabulary = Tokenizer.from_file(hf_hub_download(CTC, "tokenizer.json"))
    tokenizer = sentencepiece_model_pb2.ModelProto()
    for index in range(1024):
        tokenizer.pieces.add(
            piece=vocabulary.id_to_token(index), score=-index, type=1 + (index == 0)
        )
    size = {"n_layers": 24, "d_model": 1024, "n_heads": 8, "subsampling_conv_channels": 256}
    model = nemo_models.build_nemo(folder, "ctc", tokenizer.SerializeToString(), **size)
    state = {
        renamed(name, TO_NEMO | {"^ctc": "decoder.decoder_layers.0"}): tensor
        for name, tensor in load_file(hf_hub_download(CTC, "model.safetensors")).items()
    }
    with torch.no_grad():
        missing, unused = model.load_state_dict(state, strict=False)
    assert not unused
    assert all("featurizer" in name or "num_batches" in name for name in missing)
    return nemo_models.save_nemo(model, folder / "parakeet-ctc.nemo")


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
