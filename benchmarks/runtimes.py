"""Race our int8 against the stock int8-all inside onnx-asr and sherpa-onnx, from file to text.

    python benchmarks/runtimes.py ONNX_ASR_BUNDLE SHERPA_BUNDLE STOCK CLIPS [EVERY_NTH]

The bundles are TDT ones with fp32 and q8. STOCK has stock.py's int8, which is given each
runtime's ports here. Drift is against our fp32 in the same runtime. `asrport` is our own client.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import onnx_asr
import onnx_ir as ir
import sherpa_onnx

import asrport
from asrport.client.recognizer import read_interface
from asrport.editing import Editor
from asrport.layouts.adapter import adapt
from asrport.speech.lists import read_clips
from asrport.validate.metrics import word_errors


def stock_by_role(stock, is_encoder):
    """The stock graph with its tensors named as `adapt` expects."""
    model = ir.load(stock / f"onnx/{'encoder' if is_encoder else 'decoder_joint'}_model_int8.onnx")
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
        graph.outputs.append(joining.inputs[1])
    for value, role in zip((*graph.inputs, *graph.outputs), roles, strict=True):
        value.name = role
    return editor.finish()


def stock_like(bundle, stock, folder):
    shutil.copytree(bundle, folder, ignore=shutil.ignore_patterns("*.onnx*"))
    for graph in read_interface(bundle).graphs["q8"]:
        model = adapt(stock_by_role(stock, graph.role == "encoder"), graph)
        model.metadata_props.update(ir.load(bundle / graph.path).metadata_props)
        ir.save(model, folder / graph.path)
    return folder


def in_onnx_asr(folder, int8):
    model = onnx_asr.load_model("nemo-conformer-tdt", folder, quantization="int8" if int8 else None)
    return lambda clip: model.recognize(clip.read(16000))


def in_sherpa(folder, int8):
    graphs = (f"{folder}/{name}{'.int8' * int8}.onnx" for name in ("encoder", "decoder", "joiner"))
    recognizer = sherpa_onnx.OfflineRecognizer.from_transducer(
        *graphs, f"{folder}/tokens.txt", num_threads=2, model_type="nemo_transducer"
    )

    def recognize(clip):
        stream = recognizer.create_stream()
        stream.accept_waveform(16000, clip.read(16000))
        recognizer.decode_stream(stream)
        return stream.result.text

    return recognize


def race(runtime, bundle, stock, clips):
    truth, client = list(map(runtime(bundle, False), clips)), asrport.Recognizer(bundle)
    sides = {"ours": runtime(bundle, True), "stock": runtime(stock, True)}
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
        row = {"runtime": runtime.__name__, "side": name, **vars(errors)}
        print(json.dumps(row | {"ratio": round(seconds["stock"] / seconds[name], 2)}), flush=True)


def main(onnx_asr_bundle, sherpa_bundle, stock, clips, every_nth="1"):
    chosen = read_clips(Path(clips))[:: int(every_nth)]
    for runtime, bundle in ((in_onnx_asr, Path(onnx_asr_bundle)), (in_sherpa, Path(sherpa_bundle))):
        with tempfile.TemporaryDirectory() as scratch:
            race(runtime, bundle, stock_like(bundle, Path(stock), Path(scratch, "stock")), chosen)


if __name__ == "__main__":
    main(*sys.argv[1:])
