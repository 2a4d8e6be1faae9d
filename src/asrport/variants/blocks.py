"""Weights in blocks, as onnxruntime's MatMulNBits takes them: 4-bit encoders, 8-bit decoders."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asrport.contract.weights import Measured, Tensors
from asrport.variants.conditioning import AFTER_ACTIVATION, FED_BY, LayerWeights
from asrport.variants.feedback import inverse_factor, round_in_turn

BITS = 4
DECODER_BLOCK = 64
BALANCE = 0.25
MAX_LEVELS = 15


def block_size(width: int) -> int:
    """Larger blocks run faster, and cost rotated weights little."""
    return max(64, math.gcd(width, 1024) // 4)


def _blocks(weight: Tensor, block: int) -> Tensor:
    """[K, N] to [blocks, block, N], the last block filled with zeros."""
    filled = functional.pad(weight, (0, 0, 0, -len(weight) % block))
    return filled.reshape(-1, block, weight.shape[1])


def _storable(scales: Tensor) -> Tensor:
    """Scales that fp16 holds exactly, so that q4 and q4f16 share their rounding."""
    return torch.copysign(scales.abs().clamp(2.0**-24, 65504), scales).half().float()


def _by_row(scales: Tensor, rows: int, block: int) -> Tensor:
    return scales.repeat_interleave(block, 0)[:rows]


def _encode(levels: Tensor, scales: Tensor, bits: int, block: int) -> dict[str, Tensor]:
    """levels: [K, N], signed; scales: [blocks, N]. Both are stored by output channel."""
    packed = _blocks(levels, block).add(1 << (bits - 1)).to(torch.uint8).permute(2, 0, 1)
    if bits == 4:
        packed = packed[..., 0::2] | (packed[..., 1::2] << 4)
    return {
        "packed": packed.contiguous(),
        "scales": scales.T.contiguous(),
        "bits": torch.tensor(bits),
    }


def _least_error(blocks: Tensor, candidates: Tensor, importance: Tensor | None = None) -> Tensor:
    """Of candidates [count, blocks, N], each block's scale with the least rounding error."""
    errors = []
    for scales in candidates:
        steps = blocks / scales[:, None]
        squared = steps.sub_(steps.round().clamp_(-8, 7)).square_()
        total = squared.sum(1) if importance is None else (importance.mT @ squared)[:, 0]
        errors.append(total * scales**2)
    return candidates.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0]


def has_few_levels(weight: Tensor) -> bool:
    sample = weight[:, :: max(1, weight.shape[1] // 16)].sort(0).values
    distinct = (sample.diff(dim=0) != 0).sum(0) + 1
    return bool(distinct.max() <= min(MAX_LEVELS, len(weight) // 2))


def needs_covariance(layer: Tensors) -> bool:
    """Few-level weights are not rounded by GPTQ, so their inputs' means are enough."""
    return not any(has_few_levels(torch.from_numpy(w)) for w in layer.values() if w.ndim == 2)


def fit_grid(weight: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """For few-level weights: one scale per output channel, which puts its levels on integers."""
    peaks = weight.abs().amax(0).clamp(min=1e-20)
    tops = torch.tensor([-8, *range(7, 0, -1), 8])[:, None, None]
    levels = (weight / _least_error(weight[None], peaks / tops)).round().clamp(-8, 7)
    scales = (levels * weight).sum(0) / levels.square().sum(0).clamp(min=1)
    return levels, _storable(scales).expand(-(-len(weight) // block), -1)


def fit_gptq(weight: Tensor, covariance: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """Rounds the busiest input channels first."""
    order = covariance.diagonal().argsort(descending=True, stable=True)
    (factor,) = inverse_factor(covariance[order][:, order][None])

    blocks = _blocks(weight, block)
    low, high = blocks.aminmax(dim=1)
    extreme = torch.where(-low > high, low, high)
    candidates = _storable(extreme / -torch.linspace(7, 10.2, 9)[:, None, None])
    importance = _blocks(factor.diagonal()[order.argsort()][:, None] ** -2, block)
    scales = _least_error(blocks, candidates, importance)

    remaining, steps = weight[order], _by_row(scales, len(weight), block)[order]
    levels = torch.empty_like(remaining)

    def round_span(span: slice) -> None:
        values, sizes, rounded = (tensor[span].numpy() for tensor in (remaining, steps, levels))
        shares = factor[span, span].numpy()
        for row in range(len(values)):
            rounded[row] = np.rint(values[row] / sizes[row]).clip(-8, 7)
            values[row] -= rounded[row] * sizes[row]
            values[row + 1 :] -= shares[row, row + 1 :, None] * values[row]

    round_in_turn(remaining[None], factor[None], round_span, 8)
    return levels[order.argsort()], scales


def quantize_layer(measured: Measured) -> Tensors:
    layer = LayerWeights(measured)
    gridded = {name for name, site in layer.sites.items() if has_few_levels(site.weight)}
    block = block_size(len(layer.tensors["norm.weight"]))
    layer.centre()
    if not gridded:
        layer.balance(BALANCE)
        layer.rotate(AFTER_ACTIVATION + tuple(FED_BY))
    for name, site in layer.sites.items():
        if name in gridded:
            levels, scales = fit_grid(site.weight, block)
        else:
            covariance = site.variance.diag() if site.covariance is None else site.covariance
            levels, scales = fit_gptq(site.weight, covariance, block)
        if f"{name}.bias" in layer.tensors:
            layer.correct_bias(name, levels * _by_row(scales, len(levels), block))
        layer.store(name, _encode(levels, scales, 4, block))
    return layer.arrays()


def quantize_decoder(weights: Tensors) -> Tensors:
    """The duration rows stay in fp32: they are few, and a flipped duration moves a word."""
    stored = {}
    for name, array in weights.items():
        if name == "decoder.embedding.weight":
            stored[name] = array.astype(np.float16)
        elif array.ndim == 2 and not name.startswith("decoder.durations"):
            weight = torch.from_numpy(array)
            scales = _blocks(weight, DECODER_BLOCK).abs().amax(1).clamp(min=1e-20) / 127
            levels = (weight / _by_row(scales, len(weight), DECODER_BLOCK)).round()
            for kind, tensor in _encode(levels, scales, 8, DECODER_BLOCK).items():
                stored[name.removesuffix("weight") + kind] = tensor.numpy()
        else:
            stored[name] = array
    return stored
