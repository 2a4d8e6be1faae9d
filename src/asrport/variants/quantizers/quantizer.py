"""What a quantizer is."""

from abc import ABC, abstractmethod

import numpy as np

from asrport.contract.weights import Measured, Probe, Sensitivity
from asrport.variants.formats.format import StoredWeights

# Just under the largest fp16.
_FP16_RANGE = 6e4


class Quantizer(ABC):
    """Rounds an encoder one part at a time. `label` names its result, as in "8 bits"."""

    label: str
    # How each product's sensitivity is measured.
    probe: Probe
    # Covariances of the products' inputs take minutes to measure; means and variances, seconds.
    needs_covariance = False

    @abstractmethod
    def plan(self, sensitivities: dict[str, Sensitivity]) -> None:
        """Decides where its care goes. It is called once, before any part is quantized."""

    @abstractmethod
    def quantize_layer(self, measured: Measured) -> StoredWeights:
        """One layer's weights as they are to be stored."""

    def quantize_other(self, measured: Measured) -> StoredWeights:
        """The subsampling or the head. Matrices are stored in fp16, and multiplied in fp32."""
        plain = {
            name: w.astype(np.float16) if w.ndim == 2 and np.abs(w).max() < _FP16_RANGE else w
            for name, w in measured.weights.items()
        }
        return StoredWeights(plain, {})
