"""Self-attention with relative positions."""

import math

import torch
from torch import Tensor, nn

from asrport.contract.model import EncoderSpec
from asrport.network.layers import Projection

# Removes a key from the softmax, and is still finite in fp16.
MASKED_SCORE = -1e4


def sinusoids(distances: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Sines and cosines of integer distances, each [distances, width / 2]."""
    rates = torch.tensor([math.exp(-math.log(1e4) * i / width) for i in range(0, width, 2)])
    angles = distances[:, None].float() * rates
    return angles.sin(), angles.cos()


def farthest_distance(spec: EncoderSpec, keys: int) -> int:
    """The greatest distance between a frame and a key that it can see."""
    left, right = spec.context
    if spec.buffered_chunk:
        return max(left, right) + spec.buffered_chunk - 1
    return keys - 1 if min(left, right) < 0 else max(left + right * spec.chunked, right)


def relative_positions(spec: EncoderSpec, batch: int, frames: int, keys: int) -> tuple[Tensor, ...]:
    """Sines and cosines of the distances from the farthest down to 0, and a column for each score.

    Columns [batch, heads, frames, keys] index those distances, each followed by its negative.
    """
    farthest = farthest_distance(spec, keys)
    behind = torch.arange(keys - frames, keys)[:, None] - torch.arange(keys)
    columns = 2 * (farthest - behind.abs()).clamp(min=0)
    columns = torch.where(behind < 0, columns + 1, columns).int()
    waves = sinusoids(torch.arange(farthest, -1, -1), spec.width)
    return *waves, columns.expand(batch, spec.heads, -1, -1)


def visible_keys(spec: EncoderSpec, frames: int) -> Tensor | None:
    """[query, key]: what the trained context lets a frame see. None if it sees everything."""
    left, right = spec.context
    if left < 0 and right < 0:
        return None
    index = torch.arange(frames)
    if chunk := spec.buffered_chunk:
        ahead = index - (torch.div(index, chunk, rounding_mode="trunc") * chunk)[:, None]
        return (ahead >= -left) & (ahead < chunk + right)
    if spec.chunked and right >= 0:
        index = torch.div(index, right + 1, rounding_mode="trunc")
        left, right = left // (right + 1), 0
    behind = index[:, None] - index
    if left < 0:
        return behind >= -right
    return behind <= left if right < 0 else (behind <= left) & (behind >= -right)


def with_global_token(local: Tensor, valid: Tensor) -> Tensor:
    """[batch, 1, frames, 2 * frames]: the keys seen locally, then the keys seen globally.

    The first frame sees every valid key, and only globally. Any other sees the first beside its
    window. local: [batch, 1, frames, frames]; valid: [batch, frames].
    """
    is_global = torch.arange(valid.shape[1]) == 0
    everywhere = valid[:, None, None] & (is_global[:, None] | is_global)
    return torch.cat([local & ~is_global[:, None], everywhere], 3)


class Attention(nn.Module):
    """Multi-head attention. The score scale and the content bias are folded into `qkv`."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.heads, self.head_width = spec.heads, spec.width // spec.heads
        self.norm = nn.LayerNorm(spec.width)
        self.qkv = Projection(spec.width, 3 * spec.width)
        self.sine = Projection(spec.width // 2, spec.width, bias=False)
        self.cosine = Projection(spec.width // 2, spec.width, bias=False)
        self.position_bias = nn.Parameter(torch.empty(self.heads, 1, self.head_width))
        self.content_bias = (
            nn.Parameter(torch.empty(self.heads, 1, self.head_width)) if spec.global_token else None
        )
        self.softmax = nn.Softmax(-1)
        self.out = Projection(spec.width, spec.width)

    def position_scores(
        self, query: Tensor, sines: Tensor, cosines: Tensor, columns: Tensor
    ) -> Tensor:
        """Scores for how far away each key is, [batch, heads, frames, keys].

        query: [batch, heads, frames, head]; the rest is from `relative_positions`.
        """
        # Sine is odd and cosine even, so negative distances need no product of their own.
        odd, even = self.sine(sines), self.cosine(cosines)
        table = torch.cat([even + odd, even - odd], 1).reshape(-1, self.heads, self.head_width)
        scores: Tensor = (query + self.position_bias) @ table.permute(1, 2, 0)
        return scores.gather(3, columns)

    def forward(
        self, rows: Tensor, keep: Tensor, shared: tuple[Tensor, ...], cache: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """cache: [batch, left, 2 * width], keys and values already projected."""
        mask, *positions = shared
        batch, frames = keep.shape
        width = rows.shape[1]
        qkv = self.qkv(self.norm(rows))
        if cache is None:
            split = qkv.reshape(batch, frames, 3 * self.heads, self.head_width).transpose(1, 2)
            query, key, value = split.split(self.heads, 1)
        else:
            query, fresh = qkv.reshape(batch, frames, -1).split([width, 2 * width], 2)
            history = torch.cat([cache, fresh], 1)
            cache = history[:, frames:]
            query = query.unflatten(2, (self.heads, -1)).transpose(1, 2)
            key, value = history.unflatten(2, (2 * self.heads, -1)).transpose(1, 2).chunk(2, 1)
        scores = query @ key.transpose(2, 3) + self.position_scores(query, *positions)
        if self.content_bias is not None:  # global scores have neither bias nor position
            scores = torch.cat([scores, (query - self.content_bias) @ key.transpose(2, 3)], 3)
            value = torch.cat([value, value], 2)
        attended = self.softmax(scores + mask) @ value
        return rows + self.out(attended.transpose(1, 2).reshape(-1, width)), cache
