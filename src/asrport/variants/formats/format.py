"""What a weight format is: arrays that stand for a matrix, and the nodes that multiply by it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import onnx_ir as ir

from asrport.contract.weights import Array, Tensors
from asrport.support.editing import Editor


class WeightEditor(Editor):
    """An editor that can add weights to a skeleton. `arrays` has the value of each, by name."""

    def __init__(self, model: ir.Model, arrays: Tensors) -> None:
        super().__init__(model)
        self.arrays = dict(arrays)
        self._weights: dict[str, ir.Value] = {}
        # Values that a format makes once, for all its products to use.
        self.shared: dict[str, ir.Value] = {}

    def weight(self, name: str, array: Array, dtype: ir.DataType | None = None) -> ir.Value:
        """A new weight, which is converted to `dtype` when it is saved. `name` must hold a dot."""
        if name not in self._weights:
            dtype = dtype or ir.DataType.from_numpy(array.dtype)
            self.arrays[name], self._weights[name] = array, ir.val(name, dtype, array.shape)
            self.graph.inputs.append(self._weights[name])
        return self._weights[name]


@dataclass(frozen=True)
class Product:
    """A place in a skeleton where `rows` [frames, inputs] meet a weight [inputs, outputs].

    `bias` is added afterwards. Only the products of the position table have none.
    """

    name: str
    rows: ir.Value
    bias: ir.Value | None
    inputs: int
    outputs: int


@dataclass(frozen=True, kw_only=True)
class WeightFormat(ABC):
    """One quantized matrix. Its fields are arrays, None or plain data, so that it can be cached.

    Where they are given: `centre` [inputs] is first taken from each row, each run of `size` inputs
    is multiplied by `rotation` [size, size], and `common` [inputs, 1] is added to every column.
    """

    centre: Array | None = None
    rotation: Array | None = None
    common: Array | None = None

    # The oldest onnxruntime that has the format's operators.
    min_onnxruntime: ClassVar[str] = "1.17.1"
    # Whether onnxruntime can compute its products with constant rows while it loads the graph.
    folds_constants: ClassVar[bool] = False

    @property
    @abstractmethod
    def bits_per_weight(self) -> float:
        """The size of a weight on disk, without its share of the scales."""

    @property
    def adds_bias(self) -> bool:
        """Whether `multiply` adds the bias too."""
        return False

    def kernel_settings(self) -> dict[str, int]:
        """`block_size` and `accuracy_level`, for the manifest, where the kernel has them."""
        return {}

    @abstractmethod
    def multiply(self, editor: WeightEditor, product: Product) -> ir.Value:
        """Adds the nodes of the product, and returns its result [frames, outputs]."""


@dataclass(frozen=True)
class StoredWeights:
    """A variant's weights: `encoded` by the name of the product, and the `plain` rest by tensor."""

    plain: Tensors
    encoded: dict[str, WeightFormat]
