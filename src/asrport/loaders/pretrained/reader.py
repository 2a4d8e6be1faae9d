"""Reads transformers' Parakeet and Nemotron folders."""

import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from asrport.contract.model import EncoderSpec, FeatureSpec, HeadSpec, ModelSpec, Vocabulary
from asrport.contract.recipe import Recipe
from asrport.errors import SourceError
from asrport.heads.catalog import HEADS, head_for
from asrport.loaders.checkpoint import (
    Checkpoint,
    Context,
    Loaded,
    Request,
    SourceFormat,
    choose_context,
    choose_head,
    prompt_spec,
    refuse,
    special_ids,
    with_endings,
)
from asrport.loaders.pretrained.families import FAMILIES
from asrport.loaders.pretrained.reference import PretrainedReference
from asrport.loaders.source import Source
from asrport.network.tensors import CheckpointTensors, renamed

WEIGHTS, WEIGHT_INDEX = "model.safetensors", "model.safetensors.index.json"
PROCESSOR_FILES = (
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
_ENCODER_SETTINGS = {
    "hidden_act": ("silu", "swish"),
    "subsampler_hidden_act": ("relu",),
    "subsampling_conv_kernel_size": (3,),
    "subsampling_conv_stride": (2,),
    "subsampling_factor": (4, 8),
}
TO_NEMO = {
    r"^encoder\.subsampling\.conv_in": "encoder.pre_encode.conv.0",
    r"^encoder\.subsampling\.layers\.0\.depthwise_conv": "encoder.pre_encode.conv.2",
    r"^encoder\.subsampling\.layers\.0\.pointwise_conv": "encoder.pre_encode.conv.3",
    r"^encoder\.subsampling\.layers\.1\.depthwise_conv": "encoder.pre_encode.conv.5",
    r"^encoder\.subsampling\.layers\.1\.pointwise_conv": "encoder.pre_encode.conv.6",
    r"^encoder\.subsampling\.layers": "encoder.pre_encode.conv",
    r"^prompt_projector\.linear_1": "prompt_kernel.0",
    r"^prompt_projector\.linear_2": "prompt_kernel.2",
    r"^encoder\.subsampling\.linear": "encoder.pre_encode.out",
    r"\.([qkv])_proj": r".linear_\1",
    r"\.o_proj": ".linear_out",
    r"\.relative_k_proj": ".linear_pos",
    r"\.bias_([uv])$": r".pos_bias_\1",
    r"\.conv\.norm": ".conv.batch_norm",
    r"^ctc_head": "ctc",
    r"^encoder_projector": "joint.enc",
    r"^decoder\.embedding": "decoder.prediction.embed",
    r"^decoder\.lstm": "decoder.prediction.dec_rnn.lstm",
    r"^decoder\.decoder_projector": "joint.pred",
    r"^joint\.head": "joint.out",
}


def _read_json(source: Source, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(source.use(name).read_bytes()))
    except (ValueError, TypeError) as error:
        raise SourceError(f"{name} in {source.name} is not a JSON object: {error}") from None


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
        context=context,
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


def _open_tensors(source: Source) -> CheckpointTensors:
    sharded = WEIGHTS not in source.names and WEIGHT_INDEX in source.names
    shards = set(_read_json(source, WEIGHT_INDEX)["weight_map"].values()) if sharded else {WEIGHTS}
    places: dict[str, tuple[Path, str]] = {}
    shapes = {}
    for path in map(source.use, sorted(shards)):
        try:
            with safe_open(path, "pt") as file:
                stored = {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise SourceError(f"{path.name} is truncated or not safetensors: {error}") from None
        for key in (key for key in stored if not key.endswith("num_batches_tracked")):
            name = renamed(key, TO_NEMO)
            places[name], shapes[name] = (path, key), tuple(stored[key])

    def fetch(name: str) -> torch.Tensor:
        # Opened anew each time: a mapping that stayed open would keep the whole file resident.
        path, key = places[name]
        with safe_open(path, "pt") as file:
            tensor: torch.Tensor = file.get_tensor(key)
            return tensor

    return CheckpointTensors(shapes, fetch)


def _trained_contexts(config: Any, processor: Any) -> tuple[Context, ...]:
    """A streaming model's contexts, the default first. Its processor lists the right sides."""
    rights = [processor.default_num_lookahead_tokens, *processor.supported_num_lookahead_tokens]
    return tuple(
        (config.encoder_config.sliding_window - 1, right) for right in dict.fromkeys(rights)
    )


def _read(source: Source, recipe: Recipe) -> Checkpoint:
    settings = _read_json(source, "config.json")
    if (model_type := settings.get("model_type")) not in FAMILIES:
        refuse([f"model_type is {model_type!r}; supported: {', '.join(FAMILIES)}"])
    family, folder = FAMILIES[str(model_type)], source.locate("config.json").parent
    files = {name: _read_json(source, name) for name in PROCESSOR_FILES if name in source.names}
    front_end = files.get("processor_config.json", {}).get("feature_extractor")
    if front_end is None:
        front_end = _read_json(source, "preprocessor_config.json")
    vocabulary_json = json.dumps(_read_json(source, "tokenizer.json"))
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
    head_spec = _head_spec(config, files.get("generation_config.json", settings))
    heads, vocabulary = (head_for(head_spec).option,), _vocabulary(tokenizer, head_spec)
    choose_head(heads, recipe.head)
    contexts = _trained_contexts(config, processor) if family.streams else ((-1, -1),)
    context = choose_context(contexts, recipe.context)
    encoder = _encoder_spec(config.encoder_config, family.streams, context)
    spec = ModelSpec(features, encoder, with_endings(head_spec, vocabulary), prompt)

    def load() -> Loaded:
        return Loaded(
            _open_tensors(source),
            torch.hann_window(features.window_samples, periodic=False).numpy(),
            extractor.mel_filters.numpy(),
            lambda: PretrainedReference(folder, recipe),
        )

    configs = {name: source.use(name).read_bytes() for name in ("config.json", *files)}
    return Checkpoint("transformers", spec, vocabulary, heads, contexts, load, configs)


class Pretrained(SourceFormat):
    """A folder or repository that transformers wrote."""

    expects = f"config.json with {WEIGHTS}"

    def recognizes(self, source: Source, recipe: Recipe) -> bool:
        has_weights = any(name.startswith(WEIGHTS) for name in source.names)
        wants_archive = str(recipe.source.file).lower().endswith(".nemo")
        if "config.json" not in source.names or not has_weights or wants_archive:
            return False
        if not any(name.lower().endswith(".nemo") for name in source.names):
            return True
        # Where there is a `.nemo` too, that serves the heads and contexts that these files cannot.
        config = source.locate("config.json").read_text("utf-8", errors="replace")
        return any(
            recipe.head in (None, HEADS[family.head_kind].option)
            and (family.streams or recipe.context is None)
            for family in filter(None, map(FAMILIES.get, re.findall(r'"(\w+)"', config)))
        )

    def read(self, source: Source, request: Request) -> Checkpoint:
        return _read(source, request.recipe)
