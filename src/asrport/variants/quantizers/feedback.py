"""Rounding in which later input channels make up for the error of earlier ones (GPTQ).

What matters is the error of x W, which is tr(EᵀCE) for a weight error E and the covariance C of x.
Write C as UUᵀ with U upper triangular. That error is least if row j, before it is rounded, takes on
E[i] · U[i, j] / U[j, j] from each earlier row i, where E[i] is that row less its rounded form.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from asrport.contract.weights import Array

# Far above the usual 0.01: real speech wakes channels that calibration leaves quiet.
DAMPING = 0.3
_ROWS_IN_TURN = 4


class Feedback:
    """For covariances [blocks, K, K]: each block of K rows is rounded on its own."""

    def __init__(self, covariance: Tensor, damping: float = DAMPING) -> None:
        damped = covariance.flip(1, 2)
        diagonal = damped.diagonal(dim1=1, dim2=2)
        damped /= diagonal.mean().clamp(min=1e-20)
        diagonal += damping
        upper = torch.linalg.cholesky(damped).flip(1, 2)
        # [blocks, K]: what a unit of squared error in each row costs in the end.
        self.importance = upper.diagonal(dim1=1, dim2=2).square()
        # [blocks, K, K]: the share of each row's error that each later row takes on.
        self.shares = upper.div_(self.importance.sqrt()[:, None])

    def round_rows(self, rows: Tensor, round_row: Callable[[int, Array], Array]) -> Tensor:
        """Rounds rows [blocks, K, N]. `round_row` takes an index and that row of every block."""
        targets, errors = (
            rows.clone(memory_format=torch.contiguous_format),
            rows.contiguous().clone(),
        )
        self._round_halves(targets, errors, round_row, 0, rows.shape[1])
        return targets

    def _round_halves(
        self,
        targets: Tensor,
        errors: Tensor,
        round_row: Callable[[int, Array], Array],
        start: int,
        stop: int,
    ) -> None:
        """By halves, so that most errors are passed on in a few large products."""
        if stop - start > _ROWS_IN_TURN:
            middle = (start + stop) // 2
            done, rest = slice(start, middle), slice(middle, stop)
            self._round_halves(targets, errors, round_row, start, middle)
            targets[:, rest].baddbmm_(self.shares[:, done, rest].mT, errors[:, done])
            self._round_halves(targets, errors, round_row, middle, stop)
            return
        wanted, wrong, shares = targets.numpy(), errors.numpy(), self.shares.numpy()
        for row in range(start, stop):
            wanted[:, row] = round_row(row, wanted[:, row])
            wrong[:, row] -= wanted[:, row]
            wanted[:, row + 1 : stop] += shares[:, row, row + 1 : stop, None] * wrong[:, row, None]


class BusiestFirst:
    """Feedback over one whole covariance [K, K], which rounds the busiest inputs first."""

    def __init__(self, covariance: Tensor, damping: float = DAMPING) -> None:
        self.order = covariance.diagonal().argsort(descending=True, stable=True)
        self.feedback = Feedback(covariance[self.order][:, self.order][None], damping)
        self.importance = self.feedback.importance[0, self.order.argsort()]

    def round_rows(self, weight: Tensor, round_row: Callable[[int, Array], Array]) -> Tensor:
        """Rounds a weight [K, N]. `round_row` takes a row's index and its values [N]."""
        order = self.order.tolist()
        rounded = self.feedback.round_rows(
            weight[self.order][None], lambda turn, values: round_row(order[turn], values[0])
        )
        return rounded[0, self.order.argsort()]
