"""Adds nodes to an ONNX graph."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes


def is_weight(value: ir.Value) -> bool:
    """Whether a value is a weight. In a skeleton, those are the inputs with dotted names."""
    return value.is_graph_input() and "." in str(value.name)


class Editor:
    """Adds nodes to a model, in any order, until `finish` is called."""

    def __init__(self, model: ir.Model) -> None:
        self.model, self.graph = model, model.graph
        self._made: dict[object, ir.Value] = {}

    def constant(self, data: Any, dtype: Any = np.int64) -> ir.Value:
        """An initializer with this value. An equal one is reused."""
        array = np.array(data, dtype)
        key = (array.dtype.str, array.shape, array.tobytes())
        if key not in self._made:
            name = f"constant_{len(self.graph.initializers)}"
            while name in self.graph.initializers:
                name += "_"
            self._made[key] = ir.val(name, const_value=ir.tensor(array, name=name))
            self.graph.register_initializer(self._made[key])
        return self._made[key]

    def real(self, data: Any) -> ir.Value:
        """A float32 constant."""
        return self.constant(data, np.float32)

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """An equal node is reused. `op_type` may be `domain::Name`; `dtype` types the output."""
        key = (op_type, inputs, repr(attributes))
        if key not in self._made:
            assert inputs[0] is not None
            dtype = attributes.pop("dtype", None) or attributes.get("to") or inputs[0].dtype
            domain, _, name = op_type.rpartition("::")
            if domain:
                self.graph.opset_imports[domain] = 1
            node = ir.node(name, inputs, attributes, domain=domain, graph=self.graph)
            if dtype is not None:
                node.outputs[0].dtype = dtype
            self._made[key] = node.outputs[0]
        return self._made[key]

    def cast(self, value: ir.Value, dtype: ir.DataType | None) -> ir.Value:
        """`value` in another type; itself if it has that type."""
        return value if value.dtype == dtype else self.op("Cast", value, to=dtype)

    def recomputed(self, value: ir.Value, old: ir.Value, new: ir.Value) -> ir.Value:
        """`value` as it would be if it were computed from `new` in place of `old`."""
        if value is old or (node := value.producer()) is None:
            return new if value is old else value
        inputs = [source and self.recomputed(source, old, new) for source in node.inputs]
        if inputs == list(node.inputs):
            return value
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        return self.op(node.op_type, *inputs, dtype=value.dtype, **attributes)

    def finish(self) -> ir.Model:
        """Sorts the nodes, drops what is no longer used, and returns the model."""
        self.graph.sort()
        passes.RemoveUnusedNodesPass()(self.model)
        self.graph.inputs[:] = [v for v in self.graph.inputs if v.uses() or not is_weight(v)]
        return passes.NameFixPass()(self.model).model
