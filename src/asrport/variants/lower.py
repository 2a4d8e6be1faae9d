"""Rewrites a skeleton's products to suit the form in which their weights are stored."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from asrport.contract.weights import Array, part_of
from asrport.editing import Editor, is_weight

# Enough for the 30 s pieces that long audio is cut into.
NEAR_DISTANCES = 384
_UINT8, _FLOAT = ir.DataType.UINT8, ir.DataType.FLOAT


def _grows_with_length(node: ir.Node) -> bool:
    return node.op_type == "Range" or any(map(_grows_with_length, node.predecessors()))


class _Lowering(Editor):
    def __init__(self, model: ir.Model, stored: Mapping[str, Array]) -> None:
        super().__init__(model)
        self.stored = stored
        self.weights: dict[str, ir.Value] = {}
        self.centres: ir.Value | None = None

    def weight(self, name: str, dtype: ir.DataType | None = None) -> ir.Value:
        if name not in self.weights:
            array = self.stored[name]
            dtype = dtype or ir.DataType.from_numpy(array.dtype)
            self.weights[name] = ir.val(name, dtype, array.shape)
            self.graph.inputs.append(self.weights[name])
        return self.weights[name]

    def rotated(self, name: str, rows: ir.Value, width: int) -> ir.Value:
        if (matrix := self.stored.get(f"{name}.rotation")) is None:
            return rows
        assert rows.dtype is not None
        blocks = self.op("Reshape", rows, self.constant([-1, len(matrix)]))
        mixed = self.op("MatMul", blocks, self.constant(matrix, rows.dtype.numpy()))
        return self.op("Reshape", mixed, self.constant([-1, width]))

    def product_by_frame(self, name: str, rows: ir.Value) -> ir.Value:
        """Each frame has a scale of its own, which neither padding nor batch mates can move."""
        op, axis = self.op, self.constant([1])
        highest = op("ReduceMax", rows, axis, keepdims=0)
        lowest = op("Neg", op("ReduceMin", rows, axis, keepdims=0))
        peaks = op("Max", highest, lowest, self.real(1e-20))
        steps = op("Mul", peaks, self.real(1 / 127))
        if self.centres is None:  # 128 for each frame, made without asking for a shape
            self.centres = self.cast(op("Clip", steps, self.real(128), self.real(128)), _UINT8)
        quantized = op("QuantizeLinear", rows, steps, self.centres, axis=0, dtype=_UINT8)
        weight, scales = self.weight(f"{name}.int8"), self.weight(f"{name}.scales")
        inputs = (quantized, weight, self.real(1), scales, self.constant(128, np.uint8))
        product = op("com.microsoft::MatMulIntegerToFloat", *inputs, dtype=_FLOAT)
        return op("Mul", product, op("Unsqueeze", steps, axis))

    def sinusoid_product(self, name: str, sinusoids: ir.Value) -> ir.Value:
        """In standard operators, since onnxruntime folds no others into constants."""
        op, centre, step = self.op, self.constant(128, np.uint8), self.real(1 / 127)
        quantized = op("QuantizeLinear", sinusoids, step, centre, dtype=_UINT8)
        sums = op(
            "MatMulInteger", quantized, self.weight(f"{name}.int8"), centre, dtype=ir.DataType.INT32
        )
        return op("Mul", self.cast(sums, _FLOAT), op("Mul", self.weight(f"{name}.scales"), step))

    def position_product(self, name: str, sinusoids: ir.Value) -> ir.Value:
        """The rows of near distances come from constants, so they are computed once, on loading."""
        op, constant, wave = self.op, self.constant, sinusoids.producer()
        if wave is None or not _grows_with_length(wave):
            return self.sinusoid_product(name, sinusoids)
        (angles,) = wave.predecessors()
        near_angles = op("Mul", self.real(np.arange(NEAR_DISTANCES)[::-1, None]), angles.inputs[1])
        near = self.sinusoid_product(name, op(wave.op_type, near_angles))
        # Slices clamp: a short clip takes the table's last rows, and has no far ones.
        count = op("Shape", sinusoids, end=1, dtype=ir.DataType.INT64)
        near = op("Slice", near, op("Neg", count), constant([NEAR_DISTANCES]))
        far = op("Slice", sinusoids, constant([0]), constant([-NEAR_DISTANCES]))
        return op("Concat", self.sinusoid_product(name, far), near, axis=0)

    def block_product(self, name: str, rows: ir.Value, width: int) -> ir.Value:
        outputs, _, block_bytes = self.stored[f"{name}.packed"].shape
        bits = 8 if part_of(name) == "decoder" else 4
        return self.op(
            "com.microsoft::MatMulNBits",
            *(rows, self.weight(f"{name}.packed"), self.weight(f"{name}.scales", rows.dtype)),
            K=width,
            N=outputs,
            bits=bits,
            block_size=block_bytes * 8 // bits,
            accuracy_level=4,
        )

    def widen(self, weight: ir.Value) -> None:
        """Keeps a weight in fp16 on disk. An embedding is widened after its lookup."""
        weight.dtype = ir.DataType.FLOAT16
        (user,) = weight.consumers()
        narrow = user.outputs[0] if user.op_type == "Gather" else weight
        narrow.dtype = ir.DataType.FLOAT16
        uses, wide = narrow.uses(), self.cast(narrow, _FLOAT)
        for node, index in uses:
            node.replace_input_with(index, wide)

    def replace_product(self, weight: ir.Value, product: ir.Node) -> None:
        name = str(weight.name).removesuffix(".weight")
        rows, replaced = product.inputs[0], product.outputs[0]
        assert rows is not None and weight.shape is not None
        width = weight.shape.numpy()[0]
        rows, bias = self.rotated(name, rows, width), self.stored.get(f"{name}.bias")
        if f"{name}.packed" in self.stored:
            result = self.block_product(name, rows, width)
        elif bias is None:
            result = self.position_product(name, rows)
        else:
            result = self.product_by_frame(name, rows)
        if bias is not None and not bias.any():
            replaced = replaced.consumers()[0].outputs[0]  # nothing to add
        replaced.replace_all_uses_with(result)

    def run(self) -> ir.Model:
        for weight in filter(is_weight, list(self.graph.inputs)):
            if (array := self.stored.get(str(weight.name))) is not None:
                if array.dtype == np.float16 and weight.dtype == _FLOAT:
                    self.widen(weight)
            else:
                self.replace_product(weight, *weight.consumers())
        return self.finish()


def lower(model: ir.Model, stored: Mapping[str, Array]) -> ir.Model:
    return _Lowering(model, stored).run()
