"""Gives a skeleton its weights."""

from collections.abc import Callable

import onnx_ir as ir
import torch

from asrport.contract.weights import Array, part_of
from asrport.support.editing import is_weight


def bind(model: ir.Model, read: Callable[[str], Array]) -> ir.Model:
    """Turns the weight inputs into initializers that are read, part by part, when saved."""
    graph = model.graph
    weights = [value for value in graph.inputs if is_weight(value)]
    graph.inputs[:] = [value for value in graph.inputs if not is_weight(value)]
    for value in sorted(weights, key=lambda value: part_of(str(value.name))):
        name, dtype = str(value.name), value.dtype
        assert dtype is not None and value.shape is not None

        def load(name: str = name, dtype: ir.DataType = dtype) -> ir.TensorProtocol:
            # torch narrows and transposes several times faster than NumPy.
            tensor = torch.from_numpy(read(name)).to(getattr(torch, dtype.numpy().name))
            return ir.Tensor(tensor.contiguous().numpy())

        value.const_value = ir.LazyTensor(load, dtype, value.shape, name=name)
        graph.register_initializer(value)
    return model
