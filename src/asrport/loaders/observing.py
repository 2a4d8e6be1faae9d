"""Watches a source model run, without changing what it computes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from asrport.contract.source import SCORED_STEPS, Observation


@dataclass(frozen=True)
class Steps:
    """A source's decoding: each step's token and duration, and each emitted token and its frame."""

    tokens: Sequence[int]
    durations: Sequence[int]
    emitted: Sequence[int]
    frames: Sequence[int]


@contextmanager
def recording(module: nn.Module) -> Iterator[list[Tensor]]:
    """Collects what a module returns each time that it is called."""
    outputs: list[Tensor] = []
    with module.register_forward_hook(lambda _, __, output: outputs.append(output.clone())):
        yield outputs


def is_markup(piece: str) -> bool:
    """Whether a token is a mark such as <unk> or <en-US>, which no reader takes for speech."""
    return len(piece) > 2 and piece[0] + piece[-1] == "<>" and not piece.startswith("<0x")


def frame_steps(path: Sequence[int], blank_id: int) -> Steps:
    """The steps of CTC, from each frame's best token."""
    starts = [t for t, token in enumerate(path) if token not in (blank_id, *path[t - 1 : t])]
    return Steps(path, [1] * len(path), [path[t] for t in starts], starts)


def untimed_steps(tokens: Sequence[int], emitted: Sequence[int]) -> Steps:
    """The steps of an attention decoder, whose tokens have no frames."""
    return Steps(tokens, [0] * len(tokens), emitted, [0] * len(emitted))


def observation(
    encoded: Tensor, scores: Tensor, classes: int, blank_id: int, steps: Steps, text: str
) -> Observation:
    """Packs up one pass. encoded: [frames, width]; scores: [steps, classes + durations]."""
    groups = [group for group in scores.tensor_split([classes], 1) if group.shape[1] > 1]
    margins = torch.stack([-group.topk(2).values.diff()[:, 0] for group in groups]).amin(0)
    probabilities, best = groups[0].softmax(1).max(1)
    return Observation(
        encoded=encoded.numpy(),
        tokens=np.array(steps.tokens, np.int64),
        durations=np.array(steps.durations, np.int64),
        margins=margins.numpy(),
        emitted=np.array(steps.emitted, np.int64),
        frames=np.array(steps.frames, np.int64),
        scores=scores[:SCORED_STEPS].numpy().copy(),
        confidence=float(probabilities[best != blank_id].mean().nan_to_num()),
        text=" ".join(text.split()),
    )
