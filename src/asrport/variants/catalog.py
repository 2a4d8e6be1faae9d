"""The variants. Importing this table loads no quantizer, so that the command line starts fast."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asrport.contract.recipe import Recipe
    from asrport.variants.quantizers.quantizer import Quantizer


@dataclass(frozen=True)
class Limits:
    """A variant's default gates. docs/validation.md defines each figure."""

    max_drift: float
    min_snr_db: float
    min_clip_snr_db: float
    max_lost_frames: float


@dataclass(frozen=True)
class Variant:
    """One precision in which a model can be exported."""

    description: str
    advice: str
    # An upper estimate, for the check of disk space.
    bytes_per_weight: float
    limits: Limits
    # Its place in the order of choice on each kind of device: the lowest is the default.
    cpu_rank: int
    gpu_rank: int
    # Whether it must give the source's own tokens.
    exact: bool = False
    # Whether activations are fp16.
    half: bool = False
    # Whether its products are in integers, which CPUs and wasm do fast, and GPUs do not.
    is_integer: bool = False
    quantizer: Callable[[Recipe], Quantizer] | None = None
    min_onnxruntime: str = "1.17.1"
    # The `bits` with which it is built once more, if it alone fails at its default.
    finer_bits: float | None = None

    @property
    def is_calibrated(self) -> bool:
        """Whether it is made from activations that were measured on speech."""
        return self.half or self.quantizer is not None


def _int8(recipe: Recipe) -> Quantizer:
    from asrport.variants.quantizers.int8 import Int8Quantizer

    return Int8Quantizer()


def _codes(recipe: Recipe) -> Quantizer:
    from asrport.variants.quantizers.compact import CompactQuantizer

    return CompactQuantizer(recipe.bits)


def _blocks(recipe: Recipe) -> Quantizer:
    from asrport.variants.quantizers.blocks import BlockQuantizer

    return BlockQuantizer()


_INTEGER_LIMITS = Limits(0.025, min_snr_db=15.0, min_clip_snr_db=5.0, max_lost_frames=0.005)
_FOUR_BIT_LIMITS = Limits(0.03, min_snr_db=6.0, min_clip_snr_db=1.0, max_lost_frames=0.02)
VARIANTS = {
    "fp32": Variant(
        "float32",
        "any runtime, and the exact result",
        bytes_per_weight=4.0,
        limits=Limits(0.0, min_snr_db=80.0, min_clip_snr_db=60.0, max_lost_frames=0.0),
        cpu_rank=2,
        gpu_rank=1,
        exact=True,
    ),
    "fp16": Variant(
        "float16",
        "GPUs, and WebGPU with shader-f16",
        bytes_per_weight=2.3,
        limits=Limits(0.01, min_snr_db=30.0, min_clip_snr_db=15.0, max_lost_frames=0.002),
        cpu_rank=4,
        gpu_rank=0,
        half=True,
    ),
    "q8": Variant(
        "8-bit weights and activations",
        "CPUs and wasm",
        bytes_per_weight=1.3,
        limits=_INTEGER_LIMITS,
        cpu_rank=0,
        gpu_rank=4,
        is_integer=True,
        quantizer=_int8,
    ),
    "compact": Variant(
        "coded weights, 8-bit activations",
        "the smallest download, at q8's speed, on CPUs and wasm",
        bytes_per_weight=1.1,
        limits=_INTEGER_LIMITS,
        cpu_rank=1,
        gpu_rank=5,
        is_integer=True,
        quantizer=_codes,
        finer_bits=5.2,
    ),
    "q4f16": Variant(
        "4-bit weights, float16",
        "a small download, on GPUs with fp16",
        bytes_per_weight=0.8,
        limits=_FOUR_BIT_LIMITS,
        cpu_rank=5,
        gpu_rank=2,
        half=True,
        quantizer=_blocks,
        min_onnxruntime="1.23.2",  # 1.22 gives NaN on the CPU for some narrow models
    ),
    "q4": Variant(
        "4-bit weights, float32",
        "WebGPU without shader-f16",
        bytes_per_weight=0.8,
        limits=_FOUR_BIT_LIMITS,
        cpu_rank=3,
        gpu_rank=3,
        quantizer=_blocks,
    ),
}


def preference(names: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The named variants for each kind of device, best first."""
    return {
        "cpu": tuple(sorted(names, key=lambda name: VARIANTS[name].cpu_rank)),
        "gpu": tuple(sorted(names, key=lambda name: VARIANTS[name].gpu_rank)),
    }


def variant_for_places(sizes: dict[str, int]) -> dict[str, str]:
    """Which of these variants, given with their bytes, to ship to each kind of place.

    A server takes the best. Whatever is downloaded takes the smallest that is fast there.
    """
    if not sizes:
        return {}
    best, by_size = preference(sizes), sorted(sizes, key=sizes.__getitem__)
    for_cpu = next((name for name in by_size if VARIANTS[name].is_integer), best["cpu"][0])
    places = {"A server's CPU": best["cpu"][0], "A phone": for_cpu, "A browser": for_cpu}
    if for_gpu := [name for name in by_size if not VARIANTS[name].is_integer]:
        places |= {"A server's GPU": best["gpu"][0], "A browser with WebGPU": for_gpu[0]}
    return places
