"""The cached step that quantizes the encoder."""

from pathlib import Path

import torch

from asrport.export.calibration import Calibration
from asrport.export.folding import FoldedWeights
from asrport.support.cache import Cache
from asrport.support.progress import Progress
from asrport.variants.formats.catalog import load_stored, save_stored
from asrport.variants.formats.format import StoredWeights
from asrport.variants.pruning import alive_neurons, prune_part, prune_sensitivities
from asrport.variants.quantizers.levels import has_few_levels
from asrport.variants.quantizers.quantizer import Quantizer


def keeps_its_levels(weights: FoldedWeights) -> bool:
    """Whether the model was trained with a few levels in each column, which are then kept."""
    first_layer = weights.part("layers.0").values()
    return any(has_few_levels(torch.from_numpy(w)) for w in first_layer if w.ndim == 2)


def quantize_encoder(
    quantizer: Quantizer, calibration: Calibration, cache: Cache, progress: Progress
) -> StoredWeights:
    """The encoder's weights as they are stored."""
    weights = calibration.weights

    def build(folder: Path) -> None:
        alive = {block: alive_neurons(found) for block, found in calibration.neurons().items()}
        quantizer.plan(prune_sensitivities(calibration.sensitivities(quantizer.probe), alive))
        # Weights that keep their few levels are not rounded with feedback.
        covariance = quantizer.needs_covariance and not keeps_its_levels(weights)
        parts = calibration.parts(weights.parts, covariance)
        for measured in progress.track(
            parts, f"Quantizing to {quantizer.label}", len(weights.parts)
        ):
            if measured.part.startswith("layers."):
                stored = quantizer.quantize_layer(prune_part(measured, alive))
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
