"""Parakeet's own weights, and what transformers makes of speech with them."""

import json
import os
import shutil
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

from asrport.speech.folders import read_clips
from asrport.speech.sets import built_in
from asrport.support.hub import with_retries
from asrport.validate.metrics import words_of

REPOS = {"tdt": "nvidia/parakeet-tdt-0.6b-v3", "ctc": "nvidia/parakeet-ctc-0.6b"}
FIXTURE_WORDS = words_of("Did you remember to water the tomatoes while we were away?")


def download(kind):
    patterns = ["*.json", "*.safetensors"]
    return Path(with_retries(lambda: snapshot_download(REPOS[kind], allow_patterns=patterns)))


def speech(english_only=False):
    """The clips of the folder or list that ASRPORT_TEST_SPEECH names, else built-in ones."""
    named = os.environ.get("ASRPORT_TEST_SPEECH")
    clips = read_clips(Path(named)) if named else built_in("validation").clips[:8]
    return [clip for clip in clips if not english_only or clip.language in ("en", None)]


def save_as_rnnt(tdt, folder):
    """A TDT model without its duration outputs is an RNNT that still transcribes."""
    shutil.copytree(tdt, folder, ignore=shutil.ignore_patterns("*.safetensors", "generation*"))
    config = json.loads((tdt / "config.json").read_bytes())
    config |= {"model_type": "parakeet_rnnt", "architectures": ["ParakeetForRNNT"]}
    del config["durations"]
    (folder / "config.json").write_text(json.dumps(config))
    generation = {"decoder_start_token_id": config["blank_token_id"]}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    state = load_file(tdt / "model.safetensors")
    for name in ("joint.head.weight", "joint.head.bias"):
        state[name] = state[name][: config["vocab_size"]]
    save_file(state, folder / "model.safetensors", {"format": "pt"})


@torch.no_grad()
def source_texts(folder, kind, clips):
    model_class = getattr(transformers, f"ParakeetFor{kind.upper()}")
    model = model_class.from_pretrained(folder, dtype=torch.float32)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(folder), {}
    for clip in clips:
        inputs = extractor(clip.read(16000), sampling_rate=16000)
        tokens = model.generate(**inputs, return_dict_in_generate=True).sequences[0]
        texts[clip.name] = tokenizer.decode(
            tokens, skip_special_tokens=True, group_tokens=kind == "ctc"
        )
    return texts
