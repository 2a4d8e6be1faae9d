"""The FastConformer encoder, whole-clip and streaming."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from asrport.contract.graph import LEAD_FRAMES
from asrport.contract.model import EncoderSpec, ModelSpec
from asrport.network.attention import (
    MASKED_SCORE,
    Attention,
    relative_positions,
    visible_keys,
    with_global_token,
)
from asrport.network.layers import Convolution, FeedForward, Projection, PromptedProjection
from asrport.network.subsampling import Subsampling, between


class Layer(nn.Module):
    """One Conformer block, on rows [batch * frames, width]."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.ff1 = FeedForward(spec)
        self.attention = Attention(spec)
        self.conv = Convolution(spec)
        self.ff2 = FeedForward(spec)
        self.norm = nn.LayerNorm(spec.width)

    def forward(
        self,
        keep: Tensor,
        mask: Tensor,
        sines: Tensor,
        cosines: Tensor,
        columns: Tensor,
        rows: Tensor,
        attention_cache: Tensor | None = None,
        conv_cache: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """Returns the rows, and the next caches if it was given any."""
        rows, attention_cache = self.attention(
            self.ff1(rows), keep, (mask, sines, cosines, columns), attention_cache
        )
        rows, conv_cache = self.conv(rows, keep, conv_cache)
        rows = self.norm(self.ff2(rows))
        return (rows,) if attention_cache is None else (rows, attention_cache, conv_cache)


class Encoder(nn.Module):
    """Ends in `head`: the CTC scores, or the joint network's encoder projection.

    `layer` stands for every layer in turn, so that only one is ever traced or held in memory.
    """

    def __init__(self, spec: ModelSpec, layer: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.spec, self.layer = spec.encoder, layer
        self.subsampling = Subsampling(spec)
        width, outputs = spec.encoder.width, spec.head.encoded_width
        self.head = (
            PromptedProjection(width, spec.prompt, outputs)
            if spec.prompt
            else Projection(width, outputs)
        )

    def shared_inputs(self, valid: Tensor, visible: Tensor) -> tuple[Tensor, ...]:
        """What all layers share. valid: [batch, frames]; visible: [batch, 1, queries, keys]."""
        keys = visible.shape[3]
        if self.spec.global_token:
            visible = with_global_token(visible, valid)
        keep, mask = torch.where(valid, 1.0, 0.0), torch.where(visible, 0.0, MASKED_SCORE)
        return (
            keep,
            mask,
            *relative_positions(self.spec, valid.shape[0], valid.shape[1], keys),
        )

    def prepare(
        self, features: Tensor, lengths: Tensor
    ) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        """Returns the layers' shared inputs, the first layer's rows, and the encoded lengths."""
        frames, lengths = self.subsampling(features, lengths)
        valid = between(frames.shape[1], None, lengths)
        visible = valid[:, None, None]
        if (window := visible_keys(self.spec, frames.shape[1])) is not None:
            visible = visible & window
        return self.shared_inputs(valid, visible), frames.flatten(0, 1), lengths

    def finish(self, rows: Tensor, keep: Tensor, prompts: Tensor | None) -> Tensor:
        """Applies the head's projection, and restores [batch, frames, width]."""
        encoded: Tensor = (
            self.head(rows) if prompts is None else self.head(rows, keep.shape, prompts)
        )
        return encoded.reshape(*keep.shape, encoded.shape[1])

    def forward(
        self, features: Tensor, lengths: Tensor, prompts: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """features: [batch, frames, mels]; the rest [batch]. Returns frames and lengths."""
        shared, rows, lengths = self.prepare(features, lengths)
        for _ in range(self.spec.layers):
            (rows,) = self.layer(*shared, rows)
        return self.finish(rows, shared[0], prompts), lengths


class StreamingEncoder(Encoder):
    """One chunk of a cache-aware encoder. Caches are [batch, layers, frames, channels]."""

    def forward(  # type: ignore[override]
        self,
        features: Tensor,
        lengths: Tensor,
        attention_cache: Tensor,
        conv_cache: Tensor,
        cache_lengths: Tensor,
        prompts: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        # A stream's first window opens with zeros, which no log-mel frame is: they are padding.
        factor = self.spec.subsampling_factor
        lead = LEAD_FRAMES * factor
        start = torch.where(features[:, :lead].abs().amax((1, 2)) > 0, 0, lead)
        if self.spec.pads_second_window:
            start = start.maximum(
                torch.where(features[:, :factor].abs().amax((1, 2)) > 0, 0, factor)
            )
        frames, lengths = self.subsampling(features, lengths, start)
        frames, lengths = frames[:, LEAD_FRAMES:], (lengths - LEAD_FRAMES).clamp(min=0)
        left, chunk = attention_cache.shape[2], frames.shape[1]
        visible = between(left + chunk, left - cache_lengths, left + lengths)
        shared = self.shared_inputs(visible[:, left:], visible[:, None, None])
        rows, attention, conv = frames.flatten(0, 1), [], []
        for index in range(self.spec.layers):
            rows, *caches = self.layer(
                *shared, rows, attention_cache[:, index], conv_cache[:, index]
            )
            attention.append(caches[0])
            conv.append(caches[1])
        return (
            self.finish(rows, shared[0], prompts),
            lengths,
            torch.stack(attention, 1),
            torch.stack(conv, 1),
            (cache_lengths + chunk).clamp(max=left),
        )
