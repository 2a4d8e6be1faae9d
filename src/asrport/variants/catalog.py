"""The variants, as data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    """`quantizer` names the module here whose `quantize_layer` encodes the encoder's layers.

    `bytes_per_weight` is an upper estimate, for the disk-space check.
    """

    description: str
    advice: str
    bytes_per_weight: float
    min_onnxruntime: str
    half: bool = False
    quantizer: str | None = None


# The oldest onnxruntime with an 8-bit MatMulNBits, which the 8-bit decoder needs.
Q8_DECODER_ONNXRUNTIME = "1.22.0"
VARIANTS = {
    "fp32": Variant("float32", "any runtime, and the exact result", 4.0, "1.18.1"),
    "fp16": Variant("float16", "GPUs, and WebGPU with shader-f16", 2.3, "1.18.1", half=True),
    "q8": Variant(
        "8-bit weights and activations", "CPUs and wasm", 1.3, "1.18.1", quantizer="int8"
    ),
    "q4f16": Variant(
        "4-bit weights, float16",
        "the smallest download, on GPUs with fp16",
        0.8,
        "1.23.2",  # 1.22 gives NaN on the CPU for some narrow models
        half=True,
        quantizer="blocks",
    ),
    "q4": Variant(
        "4-bit weights, float32", "WebGPU without shader-f16", 0.8, "1.18.1", quantizer="blocks"
    ),
}
