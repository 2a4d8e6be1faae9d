"""The log-mel front end as a graph of standard operators."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from asrport.client.features import FrontEnd
from asrport.contract.graph import IR_VERSION, OPSET, GraphSpec
from asrport.contract.model import FeatureSpec
from asrport.contract.weights import Array
from asrport.export.saving import save_graph
from asrport.layouts.adapter import adapt
from asrport.support.editing import Editor

_FLOAT, _INT64, _BOOL = ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.BOOL


class _FrontEnd(Editor):
    def indices(self, value: ir.Value, axis: int) -> ir.Value:
        size = self.op("Squeeze", self.op("Shape", value, start=axis, end=axis + 1, dtype=_INT64))
        return self.op("Range", self.constant(0), size, self.constant(1))

    def keep(self, condition: ir.Value, value: ir.Value) -> ir.Value:
        return self.op("Where", condition, value, self.real(0), dtype=_FLOAT)

    def padded_signal(self, spec: FeatureSpec, waveforms: ir.Value, lengths: ir.Value) -> ir.Value:
        """Pre-emphasised, and padded at each clip's own end. lengths: [batch, 1]."""
        op, constant, half = self.op, self.constant, spec.fft_samples // 2
        shifted = op("Pad", waveforms, constant([0, spec.leading_samples + 1, 0, 0]))
        earlier = op("Slice", shifted, constant([0]), constant([-1]), constant([1]))
        later = op("Slice", shifted, constant([1]), constant([2**62]), constant([1]))
        signal = op("Sub", later, op("Mul", earlier, self.real(spec.preemphasis)))
        signal = self.keep(op("Less", self.indices(signal, 1), lengths, dtype=_BOOL), signal)
        padded = op("Pad", signal, constant([0, half, 0, half]))
        if spec.pad_mode == "constant":
            return padded
        index = op("Abs", op("Sub", self.indices(padded, 1), constant(half)))
        mirrored = op("Sub", op("Mul", op("Sub", lengths, constant(1)), constant(2)), index)
        index = op("Max", op("Min", index, mirrored), constant(0))
        return op("GatherElements", signal, index, axis=1)

    def normalized(
        self, spec: FeatureSpec, mel: ir.Value, valid: ir.Value, count: ir.Value
    ) -> ir.Value:
        """mel: [batch, frames, mels], zero in the padding; count: [batch, 1, 1]."""
        op, time, one = self.op, self.constant([1]), self.real(1)
        # The second pass removes the first one's rounding, which a flat bin would magnify.
        for _ in range(2):
            mean = op("Div", op("ReduceSum", mel, time), op("Max", count, one))
            mel = self.keep(valid, op("Sub", mel, mean))
        variance = op(
            "Div", op("ReduceSumSquare", mel, time), op("Max", op("Sub", count, one), one)
        )
        return op("Div", mel, op("Add", op("Sqrt", variance), self.real(spec.normalize_epsilon)))


def save_front_end(front_end: FrontEnd, graph: GraphSpec, folder: Path) -> None:
    """Writes the front end under `folder`, with a layout's path and ports."""
    skeleton = _skeleton(front_end.spec, front_end.window, front_end.mel_filters)
    save_graph(adapt(skeleton, graph), folder / graph.path, None)


def _skeleton(spec: FeatureSpec, window: Array, mel_filters: Array) -> ir.Model:
    """From `waveforms` and `waveform_lengths` to `features`, `lengths` and `mask`."""
    waveforms, samples = ir.val("waveforms", _FLOAT), ir.val("waveform_lengths", _INT64)
    graph = ir.Graph(
        [waveforms, samples], [], nodes=[], opset_imports={"": OPSET}, name="front_end"
    )
    editor = _FrontEnd(ir.Model(graph, ir_version=IR_VERSION))
    op, constant = editor.op, editor.constant
    samples = op("Add", samples, constant(spec.leading_samples))
    signal = editor.padded_signal(spec, waveforms, op("Unsqueeze", samples, constant([1])))

    # The windowed DFT is a strided convolution: every runtime has a fast one, unlike STFT.
    basis = np.fft.rfft(np.diag(window)).T
    image, parts = op("Unsqueeze", signal, constant([1])), []
    for kernel in (basis.real, basis.imag):
        part = op("Conv", image, editor.real(kernel[:, None]), strides=[spec.hop_samples])
        parts.append(op("Mul", part, part))
    power = op("Transpose", op("Add", *parts), perm=[0, 2, 1])
    energy = op("MatMul", power, editor.real(mel_filters.T))
    mel = op("Log", op("Add", energy, editor.real(spec.log_guard)))

    lengths = op("Div", samples, constant(spec.hop_samples))
    mask = op("Less", editor.indices(mel, 1), op("Unsqueeze", lengths, constant([1])), dtype=_BOOL)
    valid = op("Unsqueeze", mask, constant([2]))
    features = editor.keep(valid, mel)
    if spec.normalize:
        count = editor.cast(op("Unsqueeze", lengths, constant([1, 2])), _FLOAT)
        features = editor.normalized(spec, features, valid, count)
    for name, value in {
        "features": features,
        "lengths": lengths,
        "mask": editor.cast(mask, _INT64),
    }.items():
        value.name = name
        graph.outputs.append(value)
    return editor.finish()
