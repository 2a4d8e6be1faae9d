"""Small layers. Rows are [batch * frames, width]: 2-D keeps every product a single GEMM."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from asrport.contract.model import EncoderSpec, PromptSpec


class Projection(nn.Module):
    """`x @ weight + bias`, with the weight stored as ONNX's MatMul wants it: [in, out]."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs))
        self.bias = nn.Parameter(torch.empty(outputs)) if bias else None

    def forward(self, rows: Tensor) -> Tensor:
        product = rows @ self.weight
        return product if self.bias is None else product + self.bias


class FeedForward(nn.Module):
    """The feed-forward half-step, whose factor of 0.5 is folded into `down`."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(spec.width)
        self.up = Projection(spec.width, spec.feed_forward_width)
        self.down = Projection(spec.feed_forward_width, spec.width)

    def forward(self, rows: Tensor) -> Tensor:
        update: Tensor = self.down(functional.silu(self.up(self.norm(rows))))
        return rows + update


class Convolution(nn.Module):
    """The convolution block. Its BatchNorm is folded into `depthwise`."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        width = spec.width
        self.left, self.right = spec.conv_left, spec.conv_kernel - 1 - spec.conv_left
        self.norm = nn.LayerNorm(width)
        self.up = Projection(width, 2 * width)
        # Height 1 in 2-D: onnxruntime has a blocked depthwise kernel for that, and none for 1-D.
        self.depthwise = nn.Conv2d(width, width, (1, spec.conv_kernel), groups=width)
        self.inner_norm = nn.LayerNorm(width) if spec.conv_norm == "layer_norm" else nn.Identity()
        self.down = Projection(width, width)

    def forward(self, rows: Tensor, keep: Tensor, cache: Tensor | None) -> tuple[Tensor, Tensor]:
        """keep: [batch, frames], 1 or 0. cache: [batch, left, width]. Returns the new cache too."""
        batch, frames = keep.shape
        gated = functional.glu(self.up(self.norm(rows))) * keep.reshape(-1, 1)
        history = gated.reshape(batch, frames, rows.shape[1])
        if cache is not None:
            history = torch.cat([cache, history], 1)
        image = history[:, None].permute(0, 3, 1, 2)
        if cache is None:
            image = functional.pad(image, (self.left, self.right))
        mixed = self.depthwise(image).permute(0, 2, 3, 1).reshape(-1, rows.shape[1])
        update = self.down(functional.silu(self.inner_norm(mixed)))
        return rows + update, history[:, frames:]


class PromptedProjection(nn.Module):
    """The prompt network and the head's projection. A one-hot prompt only chooses a bias."""

    def __init__(self, width: int, prompt: PromptSpec, outputs: int) -> None:
        super().__init__()
        self.up = Projection(width, prompt.hidden_width)
        self.prompts = nn.Embedding(prompt.count, prompt.hidden_width)
        self.out = Projection(prompt.hidden_width, outputs)

    def forward(self, rows: Tensor, clips: Sequence[int], prompts: Tensor) -> Tensor:
        """`clips` is (batch, frames), whose product is the number of rows. prompts: [batch]."""
        hidden = (
            self.up(rows).reshape(*clips, self.prompts.embedding_dim)
            + self.prompts(prompts)[:, None]
        )
        encoded: Tensor = self.out(hidden.relu().flatten(0, 1))
        return encoded
