"""Full-size random models of Nemotron's and Canary v2's shapes, against NeMo's quantized exports.

PYTHONPATH=tests python benchmarks/families.py nemotron|canary FOLDER

What is in FOLDER already is not built again.
"""

import json
import shutil
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnx_asr
import stock
import torch
from commands import measure
from fa32m import race
from nemo.collections.asr.models import ASRModel
from support import nemo_models

from asrport.speech.sets import built_in

ENCODER = {"d_model": 1024, "n_heads": 8, "subsampling_conv_channels": 256, "xscaling": False}
NEMOTRON = nemo_models.STREAMING | ENCODER | {"n_layers": 24, "use_bias": False, "mels": 128}
NEMOTRON |= {"head": "transducer", "normalize": "NA", "lstm_layers": 2, "lstm_width": 640}
CANARY_DECODER = {"hidden_size": 1024, "inner_size": 4096, "num_layers": 8}
CANARY_DECODER |= {"num_attention_heads": 8, "max_sequence_length": 1024}
# A random model never ends its text, so both sides are stopped at the rate of speech.
TOKENS_PER_SECOND, PROMPT_TOKENS = 5, 10


def ours(archive, out, *options):
    if not out.exists():
        command = ("-m", "asrport", "export", archive, "--variants", "q8", "--no-validate")
        cost = measure([*command, "--out", out, *options], out.parent)
        print(f"{out.name}: built in {cost.seconds} s")
    return out


def quantized(export, target):
    """`export` writes an fp32 graph to the path that it is given."""
    if not target.exists():
        scratch = target.with_suffix(".fp32")
        scratch.mkdir(parents=True)
        export(scratch / "model.onnx")
        stock.convert("q8", scratch / "model.onnx", target)
        shutil.rmtree(scratch)
    return target


def nemotron(folder):
    archive = folder / "nemotron.nemo"
    if not archive.exists():
        nemo_models.save_nemo(nemo_models.build_nemo(folder / "nemotron", **NEMOTRON), archive)
    for right in (0, 6):

        def export(path, right=right):
            model = ASRModel.restore_from(archive).eval()
            model.encoder.set_default_att_context_size([70, right])
            model.set_export_config({"cache_support": True})
            model.encoder.export(str(path))

        options = ("--streaming", "--context", f"70,{right}", "--layout", "sherpa-onnx")
        paths = {
            "stock": quantized(export, folder / f"stock-{right}.onnx"),
            "q8": ours(archive, folder / f"ours-{right}", *options) / "encoder.int8.onnx",
        }
        window = 8 * (right + 1) + 9
        race(f"a chunk of {80 * (right + 1)} ms", paths, window, window, (128, 24, 1024))


class CanaryEncoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.encoder = model.encoder

    def forward(self, features, lengths):
        frames, lengths = self.encoder(audio_signal=features, length=lengths)
        return frames.transpose(1, 2), (torch.arange(frames.shape[2]) < lengths[:, None]).long()


class CanaryDecoder(torch.nn.Module):
    """NeMo's own step, whose cache holds each layer's input."""

    def __init__(self, model):
        super().__init__()
        self.text, self.classifier = model.transf_decoder, model.log_softmax

    def forward(self, tokens, frames, mask, mems):
        start = torch.zeros_like(tokens[:, 0]) + mems.shape[2]
        states = self.text.embedding(tokens, start_pos=start)
        mems, _ = self.text.decoder(states, torch.ones_like(tokens), frames, mask, mems, True)
        return self.classifier(hidden_states=mems[-1][:, -1:]), torch.stack(mems)


def stock_canary(archive, folder):
    if (folder / "decoder-model.int8.onnx").exists():
        return
    model, two, whole = ASRModel.restore_from(archive).eval(), (0, 1), torch.int64
    heard = {"encoder_embeddings": two, "encoder_mask": two}
    frames = (torch.zeros(2, 25, 1024), torch.ones(2, 25, dtype=whole))
    graphs = {
        "encoder": (
            CanaryEncoder(model),
            (torch.zeros(2, 128, 200), torch.tensor([200, 200])),
            {"audio_signal": (0, 2), "length": (0,)},
            heard,
        ),
        "decoder": (
            CanaryDecoder(model),
            (torch.ones(2, 3, dtype=whole), *frames, torch.zeros(10, 2, 0, 1024)),
            {"input_ids": two, **heard, "decoder_mems": (1, 2)},
            {"logits": (0,), "decoder_hidden_states": (1, 2)},
        ),
    }
    for name, (module, example, *sides) in graphs.items():
        axes = [{port: list(free) for port, free in side.items()} for side in sides]
        quantized(
            lambda path, module=module, example=example, axes=axes: stock.export(
                module, example, path, *axes
            ),
            folder / f"{name}-model.int8.onnx",
        )


def canary(folder):
    archive = folder / "canary.nemo"
    if not archive.exists():
        model = nemo_models.build_canary(
            folder / "canary", False, 16384, CANARY_DECODER, **ENCODER, n_layers=32
        )
        nemo_models.save_nemo(model, archive)
        del model
    folders = {
        "stock": folder / "stock",
        "q8": ours(archive, folder / "ours", "--layout", "onnx-asr"),
    }
    stock_canary(archive, folders["stock"])
    for name in ("vocab.txt", "config.json"):
        shutil.copy(folders["q8"] / name, folders["stock"])
    sides = {
        name: onnx_asr.load_model("nemo-conformer-aed", path, quantization="int8")
        for name, path in folders.items()
    }
    megabytes = {
        n: sum(f.stat().st_size for f in p.glob("*.onnx")) >> 20 for n, p in folders.items()
    }
    print("MiB:", json.dumps(megabytes))
    speech = np.concatenate([clip.read(16000) for clip in built_in("validation").clips[:12]])
    for seconds in (3, 10, 25):
        times = {name: [] for name in sides}
        for _ in range(3):
            for name, side in sides.items():
                side.asr.config["max_sequence_length"] = PROMPT_TOKENS + TOKENS_PER_SECOND * seconds
                time.sleep(0.1)
                started = time.perf_counter()
                side.recognize(speech[: 16000 * seconds])
                times[name].append(time.perf_counter() - started)
        slow, fast = map(statistics.median, times.values())
        print(f"{seconds} s: stock {slow:.2f} s, q8 {fast:.2f} s, {slow / fast:.2f}x", flush=True)


if __name__ == "__main__":
    {"nemotron": nemotron, "canary": canary}[sys.argv[1]](Path(sys.argv[2]).absolute())
