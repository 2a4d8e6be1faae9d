"""The cached step that quantizes the encoder."""

from pathlib import Path

import torch

from asrport.export.calibration import Calibration
from asrport.support.cache import Cache
from asrport.support.progress import Progress
from asrport.variants.formats.catalog import load_stored, save_stored
from asrport.variants.formats.format import StoredWeights
from asrport.variants.quantizers.levels import has_few_levels
from asrport.variants.quantizers.quantizer import Quantizer


def quantize_encoder(
    quantizer: Quantizer, calibration: Calibration, cache: Cache, progress: Progress
) -> StoredWeights:
    """The encoder's weights as they are stored."""
    weights = calibration.weights

    def build(folder: Path) -> None:
        quantizer.plan(calibration.sensitivities(quantizer.probe))
        # Weights that keep their few levels are not rounded with feedback.
        matrices = (torch.from_numpy(w) for w in weights.part("layers.0").values() if w.ndim == 2)
        parts = calibration.parts(
            weights.parts, quantizer.needs_covariance and not any(map(has_few_levels, matrices))
        )
        for measured in progress.track(
            parts, f"Quantizing to {quantizer.label}", len(weights.parts)
        ):
            if measured.part.startswith("layers."):
                stored = quantizer.quantize_layer(measured)
            else:
                stored = quantizer.quantize_other(measured)
            save_stored(stored, folder / f"{measured.part}.part")

    key = [type(quantizer).__name__, vars(quantizer), calibration.key]
    folder = cache.folder(quantizer.label, key, build, code=[type(quantizer).__module__])
    whole = StoredWeights({}, {})
    for part in weights.parts:
        stored = load_stored(folder / f"{part}.part")
        whole.plain.update(stored.plain)
        whole.encoded.update(stored.encoded)
    return whole
