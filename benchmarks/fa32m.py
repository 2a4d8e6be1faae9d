"""A random model of FA32M's shape, fixed-frame and streaming, against NeMo's own exports.

PYTHONPATH=tests python benchmarks/fa32m.py FOLDER
"""

import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from commands import measure
from nemo.collections.asr.models import ASRModel
from support.nemo_models import FA32M, build_nemo, save_nemo

import asrport


class StockCore(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.encoder, self.decoder = model.encoder, model.ctc_decoder

    def forward(self, processed_signal, processed_signal_length):
        encoded, lengths = self.encoder(
            audio_signal=processed_signal, length=processed_signal_length
        )
        return self.decoder(encoder_output=encoded), lengths


def export_stock(archive, path):
    core = StockCore(ASRModel.restore_from(archive)).eval()
    example = (torch.zeros(1, 80, 2005), torch.tensor([2005]))
    torch.onnx.export(core, example, path, opset_version=18, dynamo=True, verbose=False)


def race(label, paths, valid_frames, window_frames, sizes=(80, 16, 256)):
    """Median times; the first path is the stock graph. `sizes` has the mels, layers and width."""
    mels, layers, width = sizes
    # NeMo's export leaves these axes symbolic.
    caches = {
        "cache_last_channel": (1, layers, 70, width),
        "cache_last_time": (1, layers, width, 8),
    }
    sides, times = {}, {name: [] for name in paths}
    for name, path in paths.items():
        session, feed = onnxruntime.InferenceSession(path), {}
        for port in session.get_inputs():
            shape = [size if isinstance(size, int) else 1 for size in port.shape]
            shape = caches.get(port.name, shape) if name == "stock" else shape
            feed[port.name] = np.ones(shape, np.int64 if "int" in port.type else np.float32)
        features, lengths = list(feed)[:2]
        feed[features] = np.random.default_rng(0).standard_normal(
            (1, mels, window_frames), np.float32
        )
        feed[lengths] *= valid_frames
        sides[name] = session, feed
    for _ in range(15):
        for name, (session, feed) in sides.items():
            time.sleep(0.1)
            for _ in range(2):  # the first run wakes the threads
                started = time.perf_counter()
                session.run(None, feed)
            times[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(values) for name, values in times.items()}
    print(label, {n: f"{1e3 * t:.1f} ms, {medians['stock'] / t:.2f}x" for n, t in medians.items()})


def main(folder):
    model = build_nemo(folder, **FA32M)
    archive, stock = save_nemo(model, folder / "model.nemo"), folder / "stock.onnx"
    cold = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    command = ("-m", "asrport", "export", "fa32m", "--source", archive, "--no-validate")
    print("stock build, s:", measure([__file__, archive, stock], folder).seconds)
    print("our build, s:", measure([*command, "--out", folder / "timed"], folder, cold).seconds)

    def ours(name, **options):
        made = asrport.export_model(
            "fa32m", folder / name, source=archive, variants="fp32,q8", validate=False, **options
        )
        return {
            v: made.folder / graphs[0].path for v, graphs in made.manifest.interface.graphs.items()
        }

    race("2005 frames", {"stock": stock} | ours("fixed"), 2005, 2005)
    race("3 s, --skip-padding", {"stock": stock} | ours("skip", skip_padding=True), 300, 2005)
    model.set_export_config({"decoder_type": "ctc", "cache_support": True})
    model.export(str(folder / "stock-stream.onnx"))
    streams = {"stock": folder / "stock-stream.onnx"}
    race(
        "a chunk at 70,13", streams | ours("stream", streaming=True, layout="sherpa-onnx"), 121, 121
    )


if __name__ == "__main__":
    export_stock(*sys.argv[1:]) if sys.argv[2:] else main(Path(sys.argv[1]).absolute())
