"""8-bit integers with a scale for each column, multiplied by 8-bit activations."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from asrport.contract.weights import Array
from asrport.variants.formats.format import Product, WeightEditor, WeightFormat

# Activations are unsigned, so this stands for zero, and this many steps lie on each side of it.
ZERO_POINT, STEPS = 128, 127
_UINT8, _FLOAT = ir.DataType.UINT8, ir.DataType.FLOAT


@dataclass(frozen=True, kw_only=True)
class IntegerWeight(WeightFormat):
    """A weight that the integer kernel multiplies by, however it is stored. scales: [outputs].

    `step` is the activations' scale where calibration fixed it; otherwise each frame has its own.
    """

    scales: Array
    step: float | None = None

    folds_constants = True

    @property
    def adds_bias(self) -> bool:
        return self.step is not None

    @abstractmethod
    def integers(self, editor: WeightEditor, product: Product) -> ir.Value:
        """The weight as the kernel takes it, int8 [inputs, outputs]."""

    def multiply(self, editor: WeightEditor, product: Product) -> ir.Value:
        if product.bias is None:
            return self._by_sinusoids(editor, product)
        if self.step is None:
            return self._by_frame(editor, product)
        # The kernel applies the scale and the bias, which saves four passes over the data.
        step, centre = editor.real(self.step), editor.constant(ZERO_POINT, np.uint8)
        quantized = editor.op("QuantizeLinear", product.rows, step, centre, dtype=_UINT8)
        return self._kernel(editor, product, quantized, step, product.bias)

    def _kernel(
        self,
        editor: WeightEditor,
        product: Product,
        quantized: ir.Value,
        step: ir.Value,
        bias: ir.Value | None = None,
    ) -> ir.Value:
        weight = self.integers(editor, product)
        scales = editor.weight(f"{product.name}.scales", self.scales)
        inputs = (
            quantized,
            weight,
            step,
            scales,
            editor.constant(ZERO_POINT, np.uint8),
            None,
            bias,
        )
        return editor.op("com.microsoft::MatMulIntegerToFloat", *inputs, dtype=_FLOAT)

    def _by_frame(self, editor: WeightEditor, product: Product) -> ir.Value:
        """Each frame has a scale of its own, which neither padding nor batch mates can move."""
        op, real, rows, axis = editor.op, editor.real, product.rows, editor.constant([1])
        peaks = op("Max", op("ReduceMax", op("Abs", rows), axis, keepdims=0), real(1e-20))
        steps = op("Mul", peaks, real(1 / STEPS))
        # One zero point for each frame, made without asking for a shape. All layers see the same
        # frames, but a streaming subsampling sees more.
        key = f"zero points of {product.name.partition('.')[0]}"
        if key not in editor.shared:
            filled = op("Clip", steps, real(ZERO_POINT), real(ZERO_POINT))
            editor.shared[key] = editor.cast(filled, _UINT8)
        centres = editor.shared[key]
        quantized = op("QuantizeLinear", rows, steps, centres, axis=0, dtype=_UINT8)
        unscaled = self._kernel(editor, product, quantized, real(1))
        return op("Mul", unscaled, op("Unsqueeze", steps, axis))

    def _by_sinusoids(self, editor: WeightEditor, product: Product) -> ir.Value:
        """In standard operators, since onnxruntime folds no others into constants."""
        op, centre, step = editor.op, editor.constant(ZERO_POINT, np.uint8), editor.real(1 / STEPS)
        quantized = op("QuantizeLinear", product.rows, step, centre, dtype=_UINT8)
        weight = self.integers(editor, product)
        sums = op("MatMulInteger", quantized, weight, centre, dtype=ir.DataType.INT32)
        wide, scales = (
            editor.cast(sums, _FLOAT),
            editor.weight(f"{product.name}.scales", self.scales),
        )
        return op("Mul", wide, op("Mul", scales, step))


@dataclass(frozen=True, kw_only=True)
class Int8Weight(IntegerWeight):
    """values: int8 [inputs, outputs]."""

    values: Array

    @property
    def bits_per_weight(self) -> float:
        return 8

    def integers(self, editor: WeightEditor, product: Product) -> ir.Value:
        return editor.weight(f"{product.name}.int8", self.values)
