"""Race our int8 against the stock int8-all inside onnx-asr or sherpa-onnx, from file to text.

    PYTHONPATH=tests python benchmarks/runtimes.py BUNDLE STOCK CLIPS [EVERY_NTH]

The bundle has fp32 and q8 in one of those layouts. STOCK has stock.py's fp32 and int8, which are
given the runtime's ports here. Errors are against the stock fp32 in the same runtime.
`asrport` is our own client.
"""

import json
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import onnx_ir as ir
from support.runtimes import in_onnx_asr, in_sherpa

import asrport
from asrport.artifacts.manifest import read_manifest
from asrport.layouts.adapter import adapt
from asrport.speech.folders import read_clips
from asrport.support.editing import Editor
from asrport.validate.metrics import word_errors

RUNTIMES = {"onnx-asr": in_onnx_asr, "sherpa-onnx": partial(in_sherpa, num_threads=2)}


def stock_by_role(path, is_encoder):
    """The stock graph with its tensors named as `adapt` expects."""
    model = ir.load(path)
    graph, editor = model.graph, Editor(model)
    roles = ["frame", "token", "hidden", "cell", "token_logits", "duration_logits"]
    roles += ["next_hidden", "next_cell", "prediction"]
    if is_encoder:
        roles = ["features", "lengths", "encoded", "encoded_lengths"]
        (features, mask), lengths = graph.inputs, ir.val("lengths", ir.DataType.INT64)
        frames = editor.op(
            "Squeeze", editor.op("Shape", features, start=1, end=2, dtype=lengths.dtype)
        )
        index = editor.op("Range", editor.constant(0), frames, editor.constant(1))
        valid = editor.op(
            "Less",
            index,
            editor.op("Unsqueeze", lengths, editor.constant([1])),
            dtype=ir.DataType.BOOL,
        )
        mask.replace_all_uses_with(editor.cast(valid, lengths.dtype))
        graph.inputs[1] = lengths
    else:
        (joining,) = graph.inputs[0].consumers()
        joining.inputs[1].dtype = ir.DataType.FLOAT
        graph.outputs.append(joining.inputs[1])
    for value, role in zip((*graph.inputs, *graph.outputs), roles, strict=True):
        value.name = role
    return editor.finish()


def stock_like(bundle, interface, stock, folder):
    shutil.copytree(bundle, folder, ignore=shutil.ignore_patterns("*.onnx*"))
    for data in stock.glob("onnx/*_data"):
        (folder / data.name).hardlink_to(data)
    for variant, suffix in (("fp32", ""), ("q8", "_int8")):
        graphs = interface.graphs[variant]
        for graph in graphs:
            is_encoder = graph.role == "encoder"
            stem = "encoder_model" if is_encoder else "decoder_joint_model"
            path = stock / f"onnx/{stem if graphs[1:] else 'model'}{suffix}.onnx"
            model = adapt(stock_by_role(path, is_encoder), graph)
            model.metadata_props.update(ir.load(bundle / graph.path).metadata_props)
            ir.save(model, folder / graph.path)
    return folder


def race(load, bundle, stock, clips):
    def side(folder, int8):
        recognize = load(folder, quantization="int8" if int8 else None)
        return lambda clip: recognize(clip.read(16000)).text

    truth, fp32 = (list(map(side(folder, False), clips)) for folder in (stock, bundle))
    yield {"side": "ours, fp32", **vars(word_errors(zip(truth, fp32, strict=True)))}
    client = asrport.Recognizer(bundle)
    sides = {"ours": side(bundle, True), "stock": side(stock, True)}
    sides["asrport"] = lambda clip: client.transcribe(clip.path).text
    seconds, texts = dict.fromkeys(sides, 0.0), {name: [] for name in sides}
    for clip in clips:
        for name, recognize in sides.items():
            time.sleep(0.1)
            started = time.perf_counter()
            texts[name].append(recognize(clip))
            seconds[name] += time.perf_counter() - started
    for name in sides:
        errors = word_errors(zip(truth, texts[name], strict=True))
        yield {"side": name, **vars(errors), "ratio": round(seconds["stock"] / seconds[name], 2)}


def main(bundle, stock, clips, every_nth="1"):
    bundle, manifest = Path(bundle), read_manifest(Path(bundle))
    layout, kind = manifest.settings.layout, manifest.interface.model.head.kind
    chosen = read_clips(Path(clips))[:: int(every_nth)]
    with tempfile.TemporaryDirectory(dir=stock) as scratch:
        theirs = stock_like(bundle, manifest.interface, Path(stock), Path(scratch, "stock"))
        for row in race(partial(RUNTIMES[layout], kind=kind), bundle, theirs, chosen):
            print(json.dumps({"runtime": layout, "head": kind} | row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
