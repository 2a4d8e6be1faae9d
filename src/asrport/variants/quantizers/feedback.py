"""Rounding in which later input channels make up for the error of earlier ones (GPTQ).

What matters is the error of x W, which is tr(EᵀCE) for a weight error E and the covariance C of x.
Write the inverse of C as UᵀU with U upper triangular. Once row i has been rounded with an error e,
the best that the later rows j can do is to subtract e · U[i, j] / U[i, i].
"""

from collections.abc import Callable

import torch
from torch import Tensor

from asrport.contract.weights import Array

# Far above the usual 0.01: real speech wakes channels that calibration leaves quiet.
DAMPING = 0.3


def inverse_factor(covariance: Tensor, damping: float = DAMPING) -> Tensor:
    """[blocks, K, K]: upper triangular U with UᵀU the inverse of the damped covariance."""
    damped = covariance.flip(1, 2)
    diagonal = damped.diagonal(dim1=1, dim2=2)
    damped /= diagonal.mean().clamp(min=1e-20)
    diagonal += damping
    upper = torch.linalg.cholesky(damped).flip(1, 2)
    factor: Tensor = torch.linalg.solve_triangular(upper, torch.eye(upper.shape[1]), upper=True)
    return factor.contiguous()


def round_in_turn(
    rows: Tensor, factor: Tensor, round_span: Callable[[slice], None], span: int
) -> None:
    """rows: [blocks, K, N]. `round_span` rounds up to `span` rows and leaves their errors there.

    `factor` is scaled in place, to the share of each row's error that each later row takes.
    """
    factor /= factor.diagonal(dim1=1, dim2=2)[..., None].clone()
    _round_halves(rows, factor, round_span, span, 0, rows.shape[1])


def _round_halves(
    rows: Tensor,
    shares: Tensor,
    round_span: Callable[[slice], None],
    span: int,
    start: int,
    stop: int,
) -> None:
    """By halves, so that most errors are passed on in a few large products."""
    if stop - start <= span:
        round_span(slice(start, stop))
        return
    middle = (start + stop) // 2
    done, rest = slice(start, middle), slice(middle, stop)
    _round_halves(rows, shares, round_span, span, start, middle)
    rows[:, rest].baddbmm_(shares[:, done, rest].mT, rows[:, done], alpha=-1)
    _round_halves(rows, shares, round_span, span, middle, stop)


class Feedback:
    """Feedback over a whole covariance [K, K]. The busiest inputs are rounded first."""

    def __init__(self, covariance: Tensor, damping: float = DAMPING) -> None:
        self.order = covariance.diagonal().argsort(descending=True, stable=True)
        self.factor = inverse_factor(covariance[self.order][:, self.order][None], damping)[0]
        # [K]: what a unit of squared error in each row costs, once later rows have made up for it.
        self.importance = self.factor.diagonal()[self.order.argsort()] ** -2

    def round_rows(self, weight: Tensor, round_row: Callable[[int, Array], None]) -> None:
        """`round_row` takes a row's index in `weight` and its values, and leaves their errors."""
        remaining, order = weight[self.order], self.order.tolist()

        def round_span(span: slice) -> None:
            values, shares = remaining[span].numpy(), self.factor[span, span].numpy()
            for row, index in enumerate(order[span]):
                round_row(index, values[row])
                values[row + 1 :] -= shares[row, row + 1 :, None] * values[row]

        round_in_turn(remaining[None], self.factor[None], round_span, 8)
