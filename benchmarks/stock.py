"""Build the stock baseline: transformers' model traced as it is, then onnxruntime's converters.

    python benchmarks/stock.py SOURCE OUT fp32 fp16 q8 q4f16 q4 int8

The files get the native layout's names and tensors, so one decoding loop drives both sides.
"""

import json
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import onnx
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

SUFFIXES = {
    "fp32": "",
    "fp16": "_fp16",
    "q8": "_quantized",
    "q4f16": "_q4f16",
    "q4": "_q4",
    "int8": "_int8",
}


class Encoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.encoder = model.encoder
        self.head = getattr(model, "ctc_head", None) or model.encoder_projector

    def forward(self, features, mask):
        encoded = self.encoder(input_features=features, attention_mask=mask)
        return self.head(encoded.last_hidden_state), encoded.attention_mask.sum(-1).long()


class DecoderJoint(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.decoder, self.joint = model.decoder, model.joint

    def forward(self, frame, token, hidden, cell):
        output, (hidden, cell) = self.decoder.lstm(self.decoder.embedding(token), (hidden, cell))
        logits = self.joint(self.decoder.decoder_projector(output), frame)[:, 0]
        classes = self.joint.vocab_size
        return logits[:, :classes], logits[:, classes:], hidden, cell


def save(model, path):
    data = path.with_name(path.name + "_data")
    data.unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=data.name)


def export(module, example, path, inputs, outputs):
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, torch.no_grad():
        traced = f"{scratch}/model.onnx"
        torch.onnx.export(
            module.eval(),
            example,
            traced,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=18,
            dynamo=False,
        )
        save(onnx.load(traced), path)


def trace(source, folder, head):
    kind, is_ctc = getattr(transformers, f"ParakeetFor{head.upper()}"), head == "ctc"
    model = kind.from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
    features = torch.randn(2, 200, model.config.encoder_config.num_mel_bins)
    batch, frames = {0: "batch"}, {0: "batch", 1: "frames"}
    export(
        Encoder(model),
        (features, torch.ones(2, 200, dtype=torch.long)),
        folder / ("model.onnx" if is_ctc else "encoder_model.onnx"),
        {"input_features": frames, "attention_mask": frames},
        {"logits" if is_ctc else "encoder_outputs": {0: "batch", 1: "t"}, "encoder_lengths": batch},
    )
    if not is_ctc:
        width, layers = model.config.decoder_hidden_size, model.config.num_decoder_layers
        states = (torch.zeros(layers, 1, width), torch.zeros(layers, 1, width))
        state = {1: "batch"}
        export(
            DecoderJoint(model),
            (torch.zeros(1, 1, width), torch.zeros(1, 1, dtype=torch.long), *states),
            folder / "decoder_joint_model.onnx",
            {"encoder_outputs": batch, "input_ids": batch, "state_h": state, "state_c": state},
            {"token_logits": batch, "duration_logits": batch}
            | {"state_h_out": state, "state_c_out": state},
        )


def to_fp16(model):
    blocked = ["Softmax", "LayerNormalization"]
    return convert_float_to_float16(
        model, keep_io_types=True, op_block_list=blocked, disable_shape_infer=True
    )


def convert(variant, fp32, target):
    if variant == "fp16":
        with tempfile.NamedTemporaryFile(dir=fp32.parent, suffix=".onnx") as inferred:
            onnx.shape_inference.infer_shapes_path(fp32, inferred.name)
            save(to_fp16(onnx.load(inferred.name)), target)
    elif variant == "q8":
        quantize_dynamic(
            fp32,
            target,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
            extra_options={"MatMulConstBOnly": True},
        )
    elif variant == "int8":
        quantize_dynamic(fp32, target, weight_type=QuantType.QUInt8)
    else:
        level = 4 if variant == "q4" else None
        quantizer = MatMulNBitsQuantizer(
            onnx.load(fp32), block_size=32, is_symmetric=True, accuracy_level=level
        )
        quantizer.process()
        model = quantizer.model.model
        save(
            model if variant == "q4" else to_fp16(onnx.shape_inference.infer_shapes(model)), target
        )


def main(source, out, *variants):
    folder = Path(out, "onnx")
    folder.mkdir(parents=True, exist_ok=True)
    head = transformers.AutoConfig.from_pretrained(source).model_type.removeprefix("parakeet_")
    is_ctc = head == "ctc"
    stem = "model" if is_ctc else "encoder_model"
    decoder = folder / "decoder_joint_model.onnx"
    for variant in variants:
        started, suffix = time.perf_counter(), SUFFIXES[variant]
        if variant == "fp32":
            trace(source, folder, head)
        else:
            convert(variant, folder / f"{stem}.onnx", folder / f"{stem}{suffix}.onnx")
            if not is_ctc and variant == "int8":
                quantize_dynamic(decoder, decoder.with_stem(decoder.stem + suffix))
            elif not is_ctc:
                shutil.copy(decoder, decoder.with_stem(decoder.stem + suffix))
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        seconds = time.perf_counter() - started
        print(json.dumps({"variant": variant, "seconds": round(seconds), "peak_gb": peak_gb}))


if __name__ == "__main__":
    main(*sys.argv[1:])
