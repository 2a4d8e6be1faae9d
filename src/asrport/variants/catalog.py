"""The variants, as data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    """`weights` names the module in this package whose `quantize_layer` encodes the encoder."""

    half: bool
    weights: str | None
    description: str
    advice: str


VARIANTS = {
    "fp32": Variant(False, None, "float32, standard operators", "any runtime; the exact result"),
    "fp16": Variant(True, None, "float16, standard operators", "GPUs, and WebGPU with shader-f16"),
    "q8": Variant(
        False, "int8", "8-bit weights, 8-bit activations with a scale per frame", "CPUs and wasm"
    ),
    "q4f16": Variant(
        True, "blocks", "4-bit weight blocks, float16", "the smallest download, for fp16 GPUs"
    ),
    "q4": Variant(False, "blocks", "4-bit weight blocks, float32", "WebGPU without shader-f16"),
}
