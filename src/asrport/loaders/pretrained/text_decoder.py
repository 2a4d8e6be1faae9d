"""The attention decoder of transformers' Canary and Cohere Transcribe."""

import math
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from asrport.contract.model import HeadSpec, TextDecoderSpec
from asrport.loaders.prompts import PromptMaker, prompt_settings


def processor_prompt(processor: Any, language: str, punctuation: bool) -> list[int]:
    """The prompt that a processor makes. It raises ValueError for a language that it lacks."""
    if hasattr(processor, "get_decoder_prompt_ids"):
        return list(processor.get_decoder_prompt_ids(language, punctuation))
    silence = np.zeros(1600, np.float32)
    request = processor.apply_transcription_request(silence, language, punctuation=punctuation)
    return list(request["decoder_input_ids"][0].tolist())


def prompt_maker(processor: Any, generation: dict[str, Any]) -> PromptMaker:
    """The prompts as the decoder gets them: `generate()` adds its start token if need be."""
    start = generation.get("decoder_start_token_id")
    start = generation.get("bos_token_id") if start is None else start

    def make(language: str, punctuation: bool) -> list[int]:
        prompt = processor_prompt(processor, language, punctuation)
        return prompt if start in (None, prompt[0]) else [start, *prompt]

    return make


def text_head_spec(
    config: Any,
    generation: dict[str, Any],
    processor: Any,
    tokenizer: Tokenizer,
    problems: list[str],
) -> HeadSpec:
    """`generation` has the settings of `generate()`."""
    # Canary's decoder has a config of its own, and reads the encoder's frames as they are.
    decoder = getattr(config, "decoder_config", config)
    end = generation.get("eos_token_id")
    ends: list[Any] = end if isinstance(end, list) else [end]
    heads = decoder.num_attention_heads
    checks = {
        "the decoder's hidden_act is not relu": decoder.hidden_act != "relu",
        "the decoder's heads share keys": decoder.num_key_value_heads != heads,
        "the decoder's heads do not add up to its width": heads * decoder.head_dim
        != decoder.hidden_size,
        "the decoder's attention has no biases": not decoder.attention_bias,
        "eos_token_id is not one token": [type(token) for token in ends] != [int],
    }
    problems += [problem for problem, found in checks.items() if found]
    pieces = tuple(tokenizer.id_to_token(index) or "" for index in range(config.vocab_size))
    text = TextDecoderSpec(
        layers=decoder.num_hidden_layers,
        width=decoder.hidden_size,
        heads=heads,
        feed_forward_width=decoder.intermediate_size,
        positions=decoder.max_position_embeddings,
        projects_encoder=decoder is config,
        **prompt_settings(pieces, prompt_maker(processor, generation), "en", problems),
    )
    return HeadSpec("aed", config.vocab_size, next(iter(ends), 0), text_decoder=text)


def position_table(text: TextDecoderSpec) -> torch.Tensor:
    """[positions, width], for a checkpoint that stores none: all sines, then all cosines."""
    rates = torch.exp(-math.log(1e4) / text.width * torch.arange(0, text.width, 2).float())
    angles = torch.arange(text.positions)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1) / math.sqrt(text.width)
