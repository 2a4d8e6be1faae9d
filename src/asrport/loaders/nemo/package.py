"""What NeMo's two kinds of saved model have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrport.errors import SourceError

if TYPE_CHECKING:
    import torch

MAX_CONFIG_NODES = 500_000
# Sections that only training reads. NeMo is not handed them.
TRAINING_SECTIONS = (
    "train_ds",
    "validation_ds",
    "test_ds",
    "optim",
    "spec_augment",
    "interctc",
    "multitask_metrics_cfg",
)


class Package(ABC):
    """A config, tokenizers and weights, read without NeMo and without trusting them."""

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """The model's config as plain data: a new copy at each call."""

    @abstractmethod
    def tokenizer(self, section: dict[str, Any]) -> bytes:
        """The SentencePiece model that a tokenizer's section of the config stands for."""

    @abstractmethod
    def tensor_names(self) -> Collection[str]:
        """The names of the weights, without their data where that can be avoided."""

    @abstractmethod
    def weights(self, scratch: Path) -> dict[str, torch.Tensor]:
        """The weights, mapped from a file that may be put in `scratch`."""


def settings_in(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Every (dotted path, scalar). Bounded, since YAML aliases can nest without end."""
    pending: list[tuple[str, Any]] = [("", config)]
    for _ in range(MAX_CONFIG_NODES):
        if not pending:
            return
        path, node = pending.pop()
        if isinstance(node, dict | list):
            items = node.items() if isinstance(node, dict) else enumerate(node)
            pending += [(f"{path[-200:]}.{key}", child) for key, child in items]
        else:
            yield path[1:], node
    raise SourceError(f"The model's config has over {MAX_CONFIG_NODES} entries.")
