"""Weights in blocks of inputs that share a scale, as onnxruntime's MatMulNBits takes them."""

from dataclasses import dataclass
from typing import Self

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from asrport.contract.weights import Array
from asrport.variants.formats.format import Product, WeightEditor, WeightFormat

# MatMulNBits' setting that lets a CPU compute in 8-bit integers.
_INT8_ARITHMETIC = 4


def in_blocks(weight: Tensor, block: int) -> Tensor:
    """[inputs, outputs] to [blocks, block, outputs], the last block filled with zeros."""
    filled = functional.pad(weight, (0, 0, 0, -len(weight) % block))
    return filled.reshape(-1, block, weight.shape[1])


@dataclass(frozen=True, kw_only=True)
class BlockWeight(WeightFormat):
    """packed: uint8 [outputs, blocks, bytes of a block]; scales: fp16 [outputs, blocks]."""

    packed: Array
    scales: Array
    bits: int

    @classmethod
    def pack(cls, levels: Tensor, scales: Tensor, bits: int, block: int) -> Self:
        """From signed levels [inputs, outputs] and scales [blocks, outputs]."""
        packed = in_blocks(levels, block).add(1 << (bits - 1)).to(torch.uint8).permute(2, 0, 1)
        if bits == 4:
            packed = packed[..., 0::2] | (packed[..., 1::2] << 4)
        return cls(
            packed=packed.contiguous().numpy(), scales=scales.T.contiguous().numpy(), bits=bits
        )

    @property
    def min_onnxruntime(self) -> str:  # type: ignore[override]
        """8-bit blocks came later than 4-bit ones."""
        return "1.22.0" if self.bits == 8 else super().min_onnxruntime

    @property
    def bits_per_weight(self) -> float:
        return self.bits

    def kernel_settings(self) -> dict[str, int]:
        block_size = self.packed.shape[2] * 8 // self.bits
        return {"block_size": block_size, "accuracy_level": _INT8_ARITHMETIC}

    def multiply(self, editor: WeightEditor, product: Product) -> ir.Value:
        scales = editor.weight(f"{product.name}.scales", self.scales, ir.DataType.FLOAT16)
        return editor.op(
            "com.microsoft::MatMulNBits",
            product.rows,
            editor.weight(f"{product.name}.packed", self.packed),
            editor.cast(scales, product.rows.dtype),
            K=product.inputs,
            N=product.outputs,
            bits=self.bits,
            **self.kernel_settings(),
        )
