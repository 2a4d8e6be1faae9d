"""Makes two full-size stand-ins from Parakeet v3's folder.

    PYTHONPATH=tests python benchmarks/stand_ins.py bark|deep SOURCE OUT

`bark` has five-level weights: OUT/bark for the recipe, and OUT/dense, the same for stock.py.
`deep` is a random model of 42 layers, the 1.1B shape.
"""

import shutil
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from support.models import save_bark


def with_settings(source, folder):
    folder.mkdir(parents=True)
    for path in source.glob("*.json"):
        shutil.copyfile(path, folder / path.name)
    return folder


def bark(source, out):
    save_bark(out / "bark", source)
    state = torch.load(out / "bark/model.bark")["state"]
    save_file(state, with_settings(source, out / "dense") / "model.safetensors", {"format": "pt"})


def deep(source, out):
    config = transformers.AutoConfig.from_pretrained(source)
    config.encoder_config.num_hidden_layers = 42
    torch.manual_seed(0)
    transformers.ParakeetForTDT(config).save_pretrained(with_settings(source, out))


if __name__ == "__main__":
    {"bark": bark, "deep": deep}[sys.argv[1]](*map(Path, sys.argv[2:]))
