"""Rewrites a skeleton's products to suit the form in which their weights are stored."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from asrport.contract.weights import Array
from asrport.editing import Editor, is_weight

# Enough for the 30 s pieces that long audio is cut into.
NEAR_DISTANCES = 384
_UINT8, _FLOAT = ir.DataType.UINT8, ir.DataType.FLOAT


def _range_behind(value: ir.Value | None) -> ir.Value | None:
    """The Range that a value is computed from: none where the shapes are fixed."""
    node = value.producer() if value else None
    if node is None or node.op_type == "Range":
        return node.outputs[0] if node else None
    return next(filter(None, map(_range_behind, node.inputs)), None)


def block_format(stored: Mapping[str, Array], name: str) -> dict[str, int]:
    """MatMulNBits' attributes. Accuracy level 4 lets a CPU compute in 8-bit integers."""
    bits, block_bytes = stored[f"{name}.bits"].item(), stored[f"{name}.packed"].shape[2]
    return {"bits": bits, "block_size": block_bytes * 8 // bits, "accuracy_level": 4}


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

    def integer_product(
        self, name: str, quantized: ir.Value, step: ir.Value, bias: ir.Value | None = None
    ) -> ir.Value:
        weight, scales = self.weight(f"{name}.int8"), self.weight(f"{name}.scales")
        inputs = (quantized, weight, step, scales, self.constant(128, np.uint8), None, bias)
        return self.op("com.microsoft::MatMulIntegerToFloat", *inputs, dtype=_FLOAT)

    def product_at_fixed_scale(self, name: str, rows: ir.Value, bias: ir.Value | None) -> ir.Value:
        """The kernel applies the scale and the bias, which saves four passes over the data."""
        step, centre = self.real(self.stored[f"{name}.step"]), self.constant(128, np.uint8)
        quantized = self.op("QuantizeLinear", rows, step, centre, dtype=_UINT8)
        return self.integer_product(name, quantized, step, bias)

    def product_by_frame(self, name: str, rows: ir.Value) -> ir.Value:
        """Each frame has a scale of its own, which neither padding nor batch mates can move."""
        op, axis = self.op, self.constant([1])
        peaks = op("Max", op("ReduceMax", op("Abs", rows), axis, keepdims=0), self.real(1e-20))
        steps = op("Mul", peaks, self.real(1 / 127))
        if self.centres is None:  # 128 for each frame, made without asking for a shape
            self.centres = self.cast(op("Clip", steps, self.real(128), self.real(128)), _UINT8)
        quantized = op("QuantizeLinear", rows, steps, self.centres, axis=0, dtype=_UINT8)
        product = self.integer_product(name, quantized, self.real(1))
        return op("Mul", product, op("Unsqueeze", steps, axis))

    def sinusoid_product(self, name: str, sinusoids: ir.Value) -> ir.Value:
        """In standard operators, since onnxruntime folds no others into constants."""
        op, centre, step = self.op, self.constant(128, np.uint8), self.real(1 / 127)
        quantized = op("QuantizeLinear", sinusoids, step, centre, dtype=_UINT8)
        sums = op(
            "MatMulInteger", quantized, self.weight(f"{name}.int8"), centre, dtype=ir.DataType.INT32
        )
        return op("Mul", self.cast(sums, _FLOAT), op("Mul", self.weight(f"{name}.scales"), step))

    def fold_near_positions(self, scores: ir.Node) -> None:
        """Takes the near columns of the position table from constants, computed once on loading."""
        op, constant, table = self.op, self.constant, scores.inputs[1]
        if table is None or (distances := _range_behind(table)) is None:
            return
        # [heads, columns, head], so that a run of columns is a few large copies.
        table = op("Transpose", table, perm=[0, 2, 1])
        near = self.recomputed(table, distances, constant(np.arange(NEAR_DISTANCES)[::-1]))
        # Slices clamp: a short clip takes the table's last columns, and has no far ones.
        first = op("Mul", op("Shape", distances), constant(-2))
        near = op("Slice", near, first, constant([2 * NEAR_DISTANCES]), constant([1]))
        far = op("Slice", distances, constant([0]), constant([-NEAR_DISTANCES]))
        far = self.recomputed(table, distances, far)
        scores.replace_input_with(
            1, op("Transpose", op("Concat", far, near, axis=1), perm=[0, 2, 1])
        )

    def block_product(self, name: str, rows: ir.Value, width: int) -> ir.Value:
        return self.op(
            "com.microsoft::MatMulNBits",
            *(rows, self.weight(f"{name}.packed"), self.weight(f"{name}.scales", rows.dtype)),
            K=width,
            N=len(self.stored[f"{name}.packed"]),
            **block_format(self.stored, name),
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
        is_fixed = f"{name}.step" in self.stored
        if f"{name}.packed" in self.stored:
            result = self.block_product(name, rows, width)
        elif bias is None:
            result = self.sinusoid_product(name, rows)
        elif is_fixed:
            result = self.product_at_fixed_scale(name, rows, replaced.consumers()[0].inputs[1])
        else:
            result = self.product_by_frame(name, rows)
        if is_fixed or (bias is not None and not bias.any()):  # nothing is left to add
            total = replaced.consumers()[0].outputs[0]
            replaced = replaced if total.is_graph_output() else total
        replaced.replace_all_uses_with(result)

    def run(self) -> ir.Model:
        for weight in filter(is_weight, list(self.graph.inputs)):
            if (array := self.stored.get(str(weight.name))) is not None:
                if array.dtype == np.float16 and weight.dtype == _FLOAT:
                    self.widen(weight)
            else:
                self.replace_product(weight, *weight.consumers())
        if any(name.endswith(".int8") for name in self.stored):
            for node in [node for node in self.graph if node.op_type == "GatherElements"]:
                self.fold_near_positions(node.predecessors()[0])
        return self.finish()


def lower(model: ir.Model, stored: Mapping[str, Array]) -> ir.Model:
    return _Lowering(model, stored).run()
