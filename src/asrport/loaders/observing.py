"""Watches a source model run, without changing what it computes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from asrport.contract.model import HeadSpec, Vocabulary
from asrport.contract.source import SCORED_STEPS, Observation


@contextmanager
def recording(module: nn.Module) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    with module.register_forward_hook(lambda _, __, output: outputs.append(output.clone())):
        yield outputs


def observation(
    head: HeadSpec,
    vocabulary: Vocabulary,
    encoded: Tensor,
    scores: Tensor,
    steps: tuple[Sequence[int], Sequence[int]],
    emitted: tuple[Sequence[int], Sequence[int]],
    decode: Callable[[list[int]], str],
) -> Observation:
    """scores: [steps, classes + durations]; steps: tokens, durations; emitted: tokens, frames."""
    groups = [group for group in scores.tensor_split([head.classes], 1) if group.shape[1] > 1]
    margins = torch.stack([-group.topk(2).values.diff()[:, 0] for group in groups]).amin(0)
    probabilities, best = groups[0].softmax(1).max(1)
    special = set(vocabulary.special_ids)
    return Observation(
        encoded=encoded.numpy(),
        tokens=np.array(steps[0], np.int64),
        durations=np.array(steps[1], np.int64),
        margins=margins.numpy(),
        frames=np.array(emitted[1], np.int64),
        scores=scores[:SCORED_STEPS].numpy().copy(),
        confidence=float(probabilities[best != head.blank_id].mean().nan_to_num()),
        text=" ".join(decode([token for token in emitted[0] if token not in special]).split()),
    )


def ctc_emissions(path: Sequence[int], blank_id: int) -> tuple[list[int], list[int]]:
    starts = [t for t, token in enumerate(path) if token not in (blank_id, *path[t - 1 : t])]
    return [path[t] for t in starts], starts
