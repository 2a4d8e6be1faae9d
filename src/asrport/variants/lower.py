"""Rewrites a skeleton's products to suit the form in which their weights are stored."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx_ir as ir

from asrport.contract.weights import Array, part_of
from asrport.editing import Editor, is_weight

_UINT8, _FLOAT = ir.DataType.UINT8, ir.DataType.FLOAT


class _Lowering(Editor):
    def __init__(self, model: ir.Model, stored: Mapping[str, Array]) -> None:
        super().__init__(model)
        self.stored = stored

    def weight(self, name: str, dtype: ir.DataType | None = None) -> ir.Value:
        array = self.stored[name]
        value = ir.val(name, dtype or ir.DataType.from_numpy(array.dtype), array.shape)
        self.graph.inputs.append(value)
        return value

    def rotated(self, name: str, rows: ir.Value, width: int) -> ir.Value:
        if (matrix := self.stored.get(f"{name}.rotation")) is None:
            return rows
        assert rows.dtype is not None
        blocks = self.op("Reshape", rows, self.constant([-1, len(matrix)]))
        mixed = self.op("MatMul", blocks, self.constant(matrix, rows.dtype.numpy()))
        return self.op("Reshape", mixed, self.constant([-1, width]))

    def int8_product(self, name: str, rows: ir.Value) -> ir.Value:
        """Each frame has its own scale, so neither padding nor batch mates can move it."""
        centre = self.constant(128, np.uint8)
        if name.endswith("sine"):  # sines and cosines span -1 to 1, and all layers share them
            step = self.constant(1 / 127, np.float32)
            quantized = self.op("QuantizeLinear", rows, step, centre, dtype=_UINT8)
            frame_steps = None
        else:
            step, axis = self.constant(1, np.float32), self.constant([1])
            highest = self.op("ReduceMax", rows, axis, keepdims=0)
            lowest = self.op("Neg", self.op("ReduceMin", rows, axis, keepdims=0))
            peaks = self.op("Max", highest, lowest, self.constant(1e-20, np.float32))
            frame_steps = self.op("Mul", peaks, self.constant(1 / 127, np.float32))
            quantized = self.op(
                "QuantizeLinear", rows, frame_steps, self.centres, axis=0, dtype=_UINT8
            )
        product = self.op(
            "com.microsoft::MatMulIntegerToFloat",
            *(quantized, self.weight(f"{name}.int8"), step, self.weight(f"{name}.scales"), centre),
            dtype=_FLOAT,
        )
        if frame_steps is None:
            return product
        return self.op("Mul", product, self.op("Unsqueeze", frame_steps, self.constant([1])))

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

    def run(self) -> ir.Model:
        for weight in filter(is_weight, list(self.graph.inputs)):
            if (array := self.stored.get(str(weight.name))) is not None:
                if array.dtype == np.float16 and weight.dtype == _FLOAT:
                    self.widen(weight)
                continue
            name, (product,) = str(weight.name).removesuffix(".weight"), weight.consumers()
            rows, width = product.inputs[0], weight.shape.numpy()[0]  # type: ignore[union-attr]
            assert rows is not None
            if f"{name}.int8" in self.stored:
                if name == "layers.0.ff1.up":  # the first product: all have as many rows
                    fill = self.constant(128, np.uint8)
                    count = self.op("Shape", rows, end=1, dtype=ir.DataType.INT64)
                    self.centres = self.op("Expand", fill, count)
                result = self.int8_product(name, self.rotated(name, rows, width))
            else:
                result = self.block_product(name, self.rotated(name, rows, width), width)
            product.outputs[0].replace_all_uses_with(result)
        return self.finish()


def lower(model: ir.Model, stored: Mapping[str, Array]) -> ir.Model:
    return _Lowering(model, stored).run()


def bind(model: ir.Model, read: Callable[[str], Array]) -> ir.Model:
    """Turns the weight inputs into initializers that are read, part by part, when saved."""
    graph = model.graph
    weights = [value for value in graph.inputs if is_weight(value)]
    graph.inputs[:] = [value for value in graph.inputs if not is_weight(value)]
    for value in sorted(weights, key=lambda value: part_of(str(value.name))):
        name, dtype = str(value.name), value.dtype
        assert dtype is not None and value.shape is not None

        def load(name: str = name, dtype: ir.DataType = dtype) -> ir.TensorProtocol:
            return ir.Tensor(read(name).astype(dtype.numpy(), copy=False))

        value.const_value = ir.LazyTensor(load, dtype, value.shape, name=name)
        graph.register_initializer(value)
    return model
