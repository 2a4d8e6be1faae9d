"""Reads transformers' Parakeet, Nemotron, Canary and Cohere folders."""

import json
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from asrport.contract.model import EncoderSpec, FeatureSpec, HeadSpec, ModelSpec, Vocabulary
from asrport.contract.recipe import Recipe
from asrport.errors import SourceError
from asrport.heads.catalog import head_for
from asrport.loaders.checkpoint import (
    Checkpoint,
    Context,
    Loaded,
    choose_context,
    choose_head,
    prompt_spec,
    refuse,
    special_ids,
    with_endings,
)
from asrport.loaders.pretrained.families import FAMILIES, PROCESSOR_FILES
from asrport.loaders.pretrained.reference import PretrainedReference, TextReference
from asrport.loaders.pretrained.text_decoder import text_head_spec
from asrport.loaders.pretrained.weights import open_tensors
from asrport.loaders.source import Source

CHAT_TEMPLATE = "chat_template.jinja"
_ENCODER_SETTINGS = {
    "hidden_act": ("silu", "swish"),
    "subsampler_hidden_act": ("relu",),
    "subsampling_conv_kernel_size": (3,),
    "subsampling_conv_stride": (2,),
    "subsampling_factor": (4, 8),
}


def _problems(source: Source, config: Any, extractor: Any) -> list[str]:
    encoder, mel_bins = config.encoder_config, extractor.feature_size
    problems = [
        f"encoder_config.{key} is {getattr(encoder, key)!r}; supported: {list(allowed)}"
        for key, allowed in _ENCODER_SETTINGS.items()
        if getattr(encoder, key) not in allowed
    ]
    durations = list(getattr(config, "durations", []))
    checks = {
        "it has an adapter; merge that into the weights": "adapter_config.json" in source.names,
        "its mel_filters_dtype is not float32": getattr(extractor, "mel_filters_dtype", "float32")
        != "float32",
        "it is already quantized": hasattr(config, "quantization_config"),
        f"conv_kernel_size {encoder.conv_kernel_size} is even": encoder.conv_kernel_size % 2 == 0,
        f"the feature extractor makes {mel_bins} mel bins and the encoder takes "
        f"{encoder.num_mel_bins}": mel_bins != encoder.num_mel_bins,
        f"durations {durations}: transformers' generate() advances by a duration's index, so only "
        "0, 1, 2, ... can be checked; export the .nemo file": durations != [*range(len(durations))],
        "the joint's hidden_act is not relu, tanh or sigmoid": getattr(config, "hidden_act", "relu")
        not in ("relu", "tanh", "sigmoid"),
    }
    return problems + [problem for problem, found in checks.items() if found]


def _encoder_spec(config: Any, streams: bool, context: Context) -> EncoderSpec:
    return EncoderSpec(
        layers=config.num_hidden_layers,
        width=config.hidden_size,
        heads=config.num_attention_heads,
        feed_forward_width=config.intermediate_size,
        conv_kernel=config.conv_kernel_size,
        conv_left=config.conv_kernel_size - 1 if streams else config.conv_kernel_size // 2,
        conv_norm="layer_norm" if streams else "batch_norm",
        subsampling="dw_striding",
        subsampling_factor=config.subsampling_factor,
        subsampling_channels=config.subsampling_conv_channels,
        causal_subsampling=streams,
        scale_input=config.scale_input,
        linear_bias=config.attention_bias,
        conv_bias=config.convolution_bias,
        chunked=streams,
        context=(context[0], context[1]),
        pads_second_window=streams and context[1] == 0,
    )


def _head_spec(config: Any, generation: dict[str, Any]) -> HeadSpec:
    kind = FAMILIES[config.model_type].head_kind
    if kind == "ctc":
        return HeadSpec("ctc", config.vocab_size, config.pad_token_id)
    stop = generation.get("eos_token_id")
    return HeadSpec(
        "tdt" if kind == "tdt" else "rnnt",
        config.vocab_size,
        config.blank_token_id,
        durations=tuple(getattr(config, "durations", ())),
        lstm_layers=config.num_decoder_layers,
        lstm_width=config.decoder_hidden_size,
        joint_width=config.decoder_hidden_size,
        activation=config.hidden_act,
        max_symbols=config.max_symbols_per_step,
        cap_frame=kind == "rnnt",
        cap_clip=True,
        stop_ids=(stop,) if isinstance(stop, int) else tuple(stop or ()),
    )


def _vocabulary(tokenizer: Tokenizer, head: HeadSpec) -> Vocabulary:
    pieces = [tokenizer.id_to_token(index) or "" for index in range(head.classes)]
    pieces[head.blank_id] = pieces[head.blank_id] or "<blank>"
    if "" in pieces or tokenizer.get_vocab_size() > head.classes + 1:
        size = tokenizer.get_vocab_size()
        refuse([f"the tokenizer has {size} pieces and the model {head.classes} outputs"])
    added = tokenizer.get_added_tokens_decoder()
    declared = [i for i, token in added.items() if token.special and i < head.classes]
    special = special_ids(pieces, [*declared, head.blank_id])
    return Vocabulary(tuple(pieces), special, tokenizer.token_to_id("<unk>"))


def _trained_contexts(config: Any, processor: Any) -> tuple[Context, ...]:
    """A streaming model's contexts, the default first. Its processor lists the right sides."""
    rights = [processor.default_num_lookahead_tokens, *processor.supported_num_lookahead_tokens]
    return tuple(
        (config.encoder_config.sliding_window - 1, right) for right in dict.fromkeys(rights)
    )


def read_folder(source: Source, recipe: Recipe) -> Checkpoint:
    """The settings, as transformers itself reads them."""
    settings = source.read_json("config.json")
    if (model_type := settings.get("model_type")) not in FAMILIES:
        refuse([f"model_type is {model_type!r}; supported: {', '.join(FAMILIES)}"])
    family, folder = FAMILIES[str(model_type)], source.locate("config.json").parent
    files = {name: source.read_json(name) for name in PROCESSOR_FILES if name in source.names}
    front_end = files.get("processor_config.json", {}).get("feature_extractor")
    if front_end is None:
        front_end = source.read_json("preprocessor_config.json")
    vocabulary_json = json.dumps(source.read_json("tokenizer.json"))
    copied = ["config.json", *files, *[CHAT_TEMPLATE] * (CHAT_TEMPLATE in source.names)]
    configs = {name: source.use(name).read_bytes() for name in copied}
    try:
        config = transformers.CONFIG_MAPPING[str(model_type)].from_dict(settings)
        extractor = getattr(transformers, family.extractor_class).from_dict(front_end)
        processor = family.open_processor(folder)
        tokenizer = Tokenizer.from_str(vocabulary_json)
    except Exception as error:  # the three libraries share no narrower type
        raise SourceError(f"transformers cannot read {source.name}'s settings: {error}") from None
    problems, prompt = _problems(source, config, extractor), None
    if hasattr(config, "num_prompts"):
        sizes = config.num_prompts, config.prompt_intermediate_size
        prompt = prompt_spec(*sizes, processor.prompt_dictionary, problems)
    reference: type[PretrainedReference | TextReference] = PretrainedReference
    if family.head_kind == "aed":
        generation, reference = files.get("generation_config.json", config.to_dict()), TextReference
        head_spec = text_head_spec(config, generation, processor, tokenizer, problems)
    else:
        head_spec = _head_spec(config, files.get("generation_config.json", settings))
    refuse(problems)
    features = FeatureSpec(
        mel_bins=extractor.feature_size,
        sample_rate=extractor.sampling_rate,
        fft_samples=extractor.n_fft,
        window_samples=extractor.win_length,
        hop_samples=extractor.hop_length,
        preemphasis=extractor.preemphasis or 0.0,
        mel_min_hz=0.0,
        mel_max_hz=extractor.sampling_rate / 2,
        normalize=not family.streams,
    )
    heads, vocabulary = (head_for(head_spec).option,), _vocabulary(tokenizer, head_spec)
    choose_head(heads, recipe.head)
    contexts = _trained_contexts(config, processor) if family.streams else ((-1, -1),)
    context = choose_context(contexts, recipe.context)
    encoder = _encoder_spec(config.encoder_config, family.streams, context)
    spec = ModelSpec(features, encoder, with_endings(head_spec, vocabulary), prompt)

    def load() -> Loaded:
        return Loaded(
            open_tensors(source, head_spec, getattr(config, "tie_word_embeddings", False)),
            torch.hann_window(features.window_samples, periodic=False).numpy(),
            extractor.mel_filters.numpy(),
            lambda: reference(folder, recipe),
        )

    return Checkpoint("transformers", spec, vocabulary, heads, contexts, load, configs)
