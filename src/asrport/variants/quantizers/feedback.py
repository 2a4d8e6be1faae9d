"""Rounding in which later input channels make up for the error of earlier ones (GPTQ).

What matters is the error of x W, which is tr(EᵀCE) for a weight error E and the covariance C of x.
Write the inverse of C as UᵀU with U upper triangular. Once row i has been rounded with an error e,
the best that the later rows j can do is to subtract e · U[i, j] / U[i, i].
"""

from collections.abc import Callable

import torch
from torch import Tensor

# Far above the usual 0.01: real speech wakes channels that calibration leaves quiet.
DAMPING = 0.3


def inverse_factor(covariance: Tensor) -> Tensor:
    """[blocks, K, K]: upper triangular U with UᵀU the inverse of the damped covariance."""
    damped = covariance.flip(1, 2)
    diagonal = damped.diagonal(dim1=1, dim2=2)
    damped /= diagonal.mean().clamp(min=1e-20)
    diagonal += DAMPING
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
