"""What a head's decoder network provides, so that it can be traced and given its weights."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from asrport.network.tensors import Folded, Reader


@dataclass(frozen=True)
class Example:
    """An input to trace with, and which of its axes vary."""

    tensor: Tensor
    free_axes: tuple[int, ...]


class DecoderNetwork(nn.Module, ABC):
    """A module whose inputs and outputs are named by the roles that the head's ports give."""

    @abstractmethod
    def examples(self, batch: int) -> dict[str, Example]:
        """The arguments of `forward`, by role."""

    @abstractmethod
    def output_roles(self) -> list[str]:
        """The roles of what `forward` returns."""

    @abstractmethod
    def fold(self, read: Reader) -> Folded:
        """This module's parameters, made from the checkpoint's tensors."""
