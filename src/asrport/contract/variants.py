"""The variants, as data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    """`quantizer` names the module in `variants` that encodes the encoder's layers.

    `bytes_per_weight` is an upper estimate, for the disk-space check. `max_drift` and `min_snr_db`
    are the default gates.
    """

    description: str
    advice: str
    bytes_per_weight: float
    max_drift: float
    min_snr_db: float
    half: bool = False
    quantizer: str | None = None
    min_onnxruntime: str = "1.18.1"


# The oldest onnxruntime with an 8-bit MatMulNBits, which the 8-bit decoder needs.
Q8_DECODER_ONNXRUNTIME = "1.22.0"
VARIANTS = {
    "fp32": Variant(
        "float32",
        "any runtime, and the exact result",
        bytes_per_weight=4.0,
        max_drift=0.0,
        min_snr_db=80.0,
    ),
    "fp16": Variant(
        "float16",
        "GPUs, and WebGPU with shader-f16",
        bytes_per_weight=2.3,
        max_drift=0.01,
        min_snr_db=30.0,
        half=True,
    ),
    "q8": Variant(
        "8-bit weights and activations",
        "CPUs and wasm",
        bytes_per_weight=1.3,
        max_drift=0.025,
        min_snr_db=15.0,
        quantizer="int8",
    ),
    "q4f16": Variant(
        "4-bit weights, float16",
        "the smallest download, on GPUs with fp16",
        bytes_per_weight=0.8,
        max_drift=0.03,
        min_snr_db=6.0,
        half=True,
        quantizer="blocks",
        min_onnxruntime="1.23.2",  # 1.22 gives NaN on the CPU for some narrow models
    ),
    "q4": Variant(
        "4-bit weights, float32",
        "WebGPU without shader-f16",
        bytes_per_weight=0.8,
        max_drift=0.03,
        min_snr_db=6.0,
        quantizer="blocks",
    ),
}
