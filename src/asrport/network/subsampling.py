"""The stride-2 convolutions that turn feature frames into encoder frames."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from asrport.contract.model import ModelSpec
from asrport.network.layers import Projection

# The first convolution's output is the largest tensor of the graph, and masking it is slow.
# Instead a second input channel flags the padding, with a weight that the ReLU turns into 0.
SILENCING_WEIGHT = -4096.0


class Subsampling(nn.Module):
    """Feature frames to encoder frames, such that padding reaches no valid frame."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        encoder, channels = spec.encoder, spec.encoder.subsampling_channels
        self.causal = int(encoder.causal_subsampling)
        separable = encoder.subsampling == "dw_striding"
        self.strided = nn.ModuleList([nn.Conv2d(2, channels, 3, 2)])
        self.pointwise = nn.ModuleList([nn.Identity()])
        for _ in range(encoder.stages - 1):
            groups = channels if separable else 1
            self.strided.append(nn.Conv2d(channels, channels, 3, 2, groups=groups))
            self.pointwise.append(nn.Conv2d(channels, channels, 1) if separable else nn.Identity())
        self.out = Projection(channels * encoder.subsampled(spec.features.mel_bins), encoder.width)

    def forward(
        self, features: Tensor, lengths: Tensor, start: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """features: [batch, frames, mels], valid from `start` up to `lengths`, both [batch]."""
        valid = flagged = between(features.shape[1], start, lengths)
        if start is not None:  # the first valid output is centred one frame before `start`
            flagged = between(features.shape[1], start - 1, lengths)
        flag = torch.where(flagged, 0.0, 1.0)[..., None].expand_as(features)
        image = torch.stack([torch.where(valid[..., None], features, 0.0), flag], 1)
        for stage, strided in enumerate(self.strided):
            padded = functional.pad(image, (1 + self.causal, 1) * 2)
            image = self.pointwise[stage](strided(padded)).relu()
            lengths = torch.div(lengths + (1 + self.causal), 2, rounding_mode="trunc")
            start = None if start is None else torch.div(start, 2, rounding_mode="trunc")
            if 0 < stage < len(self.strided) - 1:
                keep = torch.where(between(image.shape[2], start, lengths), 1.0, 0.0)
                image = image * keep[:, None, :, None]
        batch, _, frames, _ = image.shape
        rows = self.out(image.permute(0, 2, 3, 1).reshape(-1, self.out.weight.shape[0]))
        return rows.reshape(batch, frames, rows.shape[1]), lengths


def between(frames: int, start: Tensor | None, stop: Tensor) -> Tensor:
    """[batch, frames], true from `start` up to `stop`."""
    index = torch.arange(frames)
    before_stop = index < stop[:, None]
    return before_stop if start is None else before_stop & (index >= start[:, None])
