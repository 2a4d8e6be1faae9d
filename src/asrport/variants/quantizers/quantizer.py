"""What a quantizer is."""

from abc import ABC, abstractmethod

from asrport.contract.weights import Measured, Tensors
from asrport.variants.formats.format import StoredWeights


class Quantizer(ABC):
    """Rounds the encoder's layers one at a time. `label` names its result, as in "8 bits"."""

    label: str

    def needs_covariance(self, layer: Tensors) -> bool:
        """Whether it needs the covariance of each product's inputs, judging by one layer's weights.

        That takes minutes to measure; means and variances take seconds.
        """
        return False

    @abstractmethod
    def quantize_layer(self, measured: Measured) -> StoredWeights:
        """One layer's weights as they are to be stored."""
