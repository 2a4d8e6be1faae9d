"""One step of an attention decoder, on rows [batch * tokens, width]."""

import torch
from torch import Tensor, nn

from asrport.contract.model import TextDecoderSpec
from asrport.heads.attention import CLASSIFIER, DECODER_LAYERS, EMBEDDING, FINAL_NORM
from asrport.network.attention import MASKED_SCORE
from asrport.network.decoder import DecoderNetwork, Example
from asrport.network.layers import Projection
from asrport.network.subsampling import between
from asrport.network.tensors import Folded, Reader, as_projection


class TextLayer(nn.Module):
    """Attends to the text so far, then to the audio. The scores' scale is in the queries."""

    def __init__(self, spec: TextDecoderSpec) -> None:
        super().__init__()
        self.heads, self.width, width = spec.heads, spec.width, spec.width
        self.text_norm, self.audio_norm, self.norm = (nn.LayerNorm(width) for _ in range(3))
        self.qkv, self.text_out = Projection(width, 3 * width), Projection(width, width)
        self.query, self.audio_out = Projection(width, width), Projection(width, width)
        self.up = Projection(width, spec.feed_forward_width)
        self.down = Projection(spec.feed_forward_width, width)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        """query: rows; key, value: [batch, keys, width]; mask is added to the scores."""
        query, key, value = (
            part.reshape(key.shape[0], -1, self.heads, self.width // self.heads).transpose(1, 2)
            for part in (query, key, value)
        )
        attended = (query @ key.transpose(2, 3) + mask).softmax(3) @ value
        return attended.transpose(1, 2).reshape(-1, self.width)

    def forward(
        self, rows: Tensor, past: tuple[Tensor, ...], audio: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        """`past` and `audio` are each (keys, values, mask). Returns rows, keys and values."""
        query, *fresh = self.qkv(self.text_norm(rows)).chunk(3, 1)
        keys, values = (
            torch.cat([old, new.reshape(old.shape[0], -1, self.width)], 1)
            for old, new in zip(past[:2], fresh, strict=True)
        )
        rows = rows + self.text_out(self.attend(query, keys, values, past[2]))
        rows = rows + self.audio_out(self.attend(self.query(self.audio_norm(rows)), *audio))
        return rows + self.down(self.up(self.norm(rows)).relu()), keys, values


class TextDecoder(DecoderNetwork):
    """A token's position is the length of the cache, so no runtime can count it wrongly."""

    def __init__(self, spec: TextDecoderSpec, classes: int) -> None:
        super().__init__()
        self.spec = spec
        self.embedding = nn.Embedding(classes, spec.width)
        self.positions = nn.Embedding(spec.positions, spec.width)
        self.first_norm, self.last_norm = nn.LayerNorm(spec.width), nn.LayerNorm(spec.width)
        self.blocks = nn.ModuleList(TextLayer(spec) for _ in range(spec.layers))
        self.tokens = Projection(spec.width, classes)

    def forward(
        self, tokens: Tensor, encoded: Tensor, encoded_lengths: Tensor, cache: Tensor
    ) -> tuple[Tensor, Tensor]:
        """tokens: [batch, new]; encoded, cache: [batch, frames or past, 2 * layers * width].

        Both hold each layer's keys, then its values. Returns the scores [batch, classes] of the
        token after the last, and the longer cache.
        """
        (batch, count), past, width = tokens.shape, cache.shape[1], self.spec.width
        positions = torch.arange(count) + past
        rows = self.embedding(tokens.flatten()).reshape(batch, count, width)
        rows = self.first_norm(rows + self.positions(positions)).flatten(0, 1)
        text_mask = torch.where(torch.arange(past + count) <= positions[:, None], 0.0, MASKED_SCORE)
        is_valid = between(encoded.shape[1], None, encoded_lengths)
        audio_mask = torch.where(is_valid, 0.0, MASKED_SCORE)[:, None, None]
        of_text, of_audio, next_cache = cache.split(width, 2), encoded.split(width, 2), []
        for index, block in enumerate(self.blocks):
            own = slice(2 * index, 2 * index + 2)
            rows, *longer = block(rows, (*of_text[own], text_mask), (*of_audio[own], audio_mask))
            next_cache += longer
        # All rows are scored, since the quantized products share one count of rows.
        scores = self.tokens(self.last_norm(rows)).reshape(batch, count, -1)
        return scores[:, -1], torch.cat(next_cache, 2)

    def examples(self, batch: int) -> dict[str, Example]:
        width = 2 * self.spec.layers * self.spec.width
        return {
            "tokens": Example(torch.zeros(batch, 4, dtype=torch.int64), (0, 1)),
            "encoded": Example(torch.zeros(batch, 7, width), (0, 1)),
            "encoded_lengths": Example(torch.ones(batch, dtype=torch.int64), (0,)),
            "cache": Example(torch.zeros(batch, 5, width), (0, 1)),
        }

    def output_roles(self) -> list[str]:
        return ["token_logits", "next_cache"]

    def fold(self, read: Reader) -> Folded:
        folded = {
            "embedding.weight": read(f"{EMBEDDING}.token_embedding.weight"),
            "positions.weight": read(f"{EMBEDDING}.position_embedding.pos_enc"),
            **read.copy(f"{EMBEDDING}.layer_norm", "first_norm"),
            **read.copy(FINAL_NORM, "last_norm"),
            **read.project(CLASSIFIER, "tokens"),
        }
        for index in range(self.spec.layers):
            layer = self._fold_layer(Reader(read.source, f"{DECODER_LAYERS}.{index}."))
            folded |= {f"blocks.{index}.{name}": tensor for name, tensor in layer.items()}
        return folded

    def _fold_layer(self, read: Reader) -> Folded:
        scale = (self.spec.width // self.spec.heads) ** -0.5
        parts = (read.pair(f"first_sub_layer.{name}_net") for name in ("query", "key", "value"))
        weight, bias = (torch.cat([q * scale, k, v]) for q, k, v in zip(*parts, strict=True))
        return {
            **read.copy("layer_norm_1", "text_norm"),
            **as_projection("qkv", weight, bias),
            **read.project("first_sub_layer.out_projection", "text_out"),
            **read.copy("layer_norm_2", "audio_norm"),
            **read.project("second_sub_layer.query_net", "query", scale),
            **read.project("second_sub_layer.out_projection", "audio_out"),
            **read.copy("layer_norm_3", "norm"),
            **read.project("third_sub_layer.dense_in", "up"),
            **read.project("third_sub_layer.dense_out", "down"),
        }
