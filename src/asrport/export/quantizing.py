"""The cached step that quantizes the encoder."""

from pathlib import Path

import numpy as np

from asrport.contract.weights import Tensors
from asrport.export.calibration import Calibration
from asrport.support.cache import Cache
from asrport.support.progress import Progress
from asrport.variants.formats.catalog import load_stored, save_stored
from asrport.variants.formats.format import StoredWeights
from asrport.variants.quantizers.quantizer import Quantizer

# Just under the largest fp16.
_FP16_RANGE = 6e4


def _narrowed(weights: Tensors) -> StoredWeights:
    """Matrices are stored in fp16 where that holds them; they are still multiplied in fp32."""
    plain = {
        name: w.astype(np.float16) if w.ndim == 2 and np.abs(w).max() < _FP16_RANGE else w
        for name, w in weights.items()
    }
    return StoredWeights(plain, {})


def quantize_encoder(
    quantizer: Quantizer, calibration: Calibration, cache: Cache, progress: Progress
) -> StoredWeights:
    """The encoder's weights as they are stored. What is not in a layer is not quantized."""
    weights = calibration.weights

    def build(folder: Path) -> None:
        parts = calibration.parts(quantizer.needs_covariance(weights.part("layers.0")))
        for measured in progress.track(
            parts, f"Quantizing to {quantizer.label}", len(weights.parts)
        ):
            if measured.part.startswith("layers."):
                stored = quantizer.quantize_layer(measured)
            else:
                stored = _narrowed(measured.weights)
            save_stored(stored, folder / f"{measured.part}.part")

    key = [type(quantizer).__name__, vars(quantizer), calibration.key]
    folder = cache.folder(quantizer.label, key, build, code=[type(quantizer).__module__])
    whole = StoredWeights({}, {})
    for part in weights.parts:
        stored = load_stored(folder / f"{part}.part")
        whole.plain.update(stored.plain)
        whole.encoded.update(stored.encoded)
    return whole
