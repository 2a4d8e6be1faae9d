"""Turns a NeMo config into a `ModelSpec`, listing every setting that we do not implement.

Defaults are those of NeMo 3.0's constructors.
"""

import math
from typing import Any

from asrport.contract.model import EncoderSpec, FeatureSpec, HeadSpec
from asrport.loaders.checkpoint import Context
from asrport.loaders.nemo_archive import settings_in

_MODULES = {
    "preprocessor": {"AudioToMelSpectrogramPreprocessor"},
    "encoder": {"ConformerEncoder"},
    "decoder": {"ConvASRDecoder", "RNNTDecoder"},
    "aux_ctc.decoder": {"ConvASRDecoder"},
    "joint": {"RNNTJoint"},
    "": {
        f"EncDec{kind}"
        for kind in (
            *("CTCModel", "CTCModelBPE", "RNNTModel", "RNNTBPEModel"),
            *("HybridRNNTCTCModel", "HybridRNNTCTCBPEModel"),
        )
    },
}
# Sections that only training reads. NeMo is not handed them.
TRAINING_SECTIONS = ("train_ds", "validation_ds", "test_ds", "optim", "spec_augment", "interctc")
# Keys that do not change what a module computes in evaluation.
HARMLESS = {
    "preprocessor": "dither pad_to rng nb_augmentation_prob nb_max_freq stft_conv stft_exact_pad",
    "encoder": "dropout dropout_pre_encoder dropout_emb dropout_att att_context_probs untie_biases "
    "pos_emb_max_len subsampling_conv_chunking_factor stochastic_depth_drop_prob "
    "stochastic_depth_mode stochastic_depth_start_layer use_pytorch_sdpa use_pytorch_sdpa_backends "
    "sync_max_audio_length reduction_position reduction_factor global_tokens_spacing "
    "global_attn_separate",
}


class Section:
    """Reads one section's settings. A key that is neither read nor harmless is a problem."""

    def __init__(self, config: dict[str, Any], path: str, problems: list[str]) -> None:
        values: Any = config
        for key in path.split("."):
            values = values.get(key) if isinstance(values, dict) else None
        self.values: dict[str, Any] = values if isinstance(values, dict) else {}
        self.path, self.problems = path, problems
        self.unread = set(self.values) - {"_target_", *HARMLESS.get(path, "").split()}

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.discard(key)
        return self.values.get(key, default)

    def reject(self, key: str, supported: object) -> None:
        self.problems.append(f"{self.path}.{key} is {self.get(key)!r}; supported: {supported}")

    def choice(self, key: str, default: Any, *supported: Any) -> Any:
        if (value := self.get(key, default)) not in supported:
            self.reject(key, ", ".join(map(repr, supported)))
            return supported[0]
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        try:  # YAML 1.1 reads 1e-5 as text, where NeMo's parser reads a number
            return float(default if value is None else value)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            self.reject(key, "a number")
            return 1.0

    def count(self, key: str, default: int | None = None, most: int = 10**6) -> int:
        value = self.get(key)
        value = default if value in (None, -1) else value
        if isinstance(value, int) and 0 < value <= most:
            return value
        self.reject(key, f"a whole number from 1 to {most}")
        return 1

    def finish(self) -> None:
        self.problems += [f"{self.path}.{key} is unknown" for key in sorted(map(str, self.unread))]


def module_problems(config: dict[str, Any]) -> list[str]:
    """Anything that would make NeMo build other than the known ASR modules."""
    problems = []
    kept = {key: value for key, value in config.items() if key not in TRAINING_SECTIONS}
    for path, value in settings_in(config):
        section, _, key = path.rpartition(".")
        if key in ("_target_", "cls") or path == "target":
            package, _, name = str(value).rpartition(".")
            in_nemo = f"{package}.".startswith(
                ("nemo.collections.asr.modules.", "nemo.collections.asr.models.")
            )
            for_training = path.partition(".")[0] not in kept and str(value).startswith(
                ("nemo.collections.asr.", "nemo.core.optim.", "torch.optim.")
            )
            if not for_training and (not in_nemo or name not in _MODULES.get(section, ())):
                problems.append(f"{path} is {value!r}, which is not a FastConformer ASR module")
        elif isinstance(value, str) and path.partition(".")[0] in kept and _calls_resolver(value):
            problems.append(f"{path} is {value!r}, which would run a resolver")
    if config.get("adapters"):
        problems.append("it has adapters")
    return sorted(problems)


def _calls_resolver(value: str) -> bool:
    return ":" in value.partition("${")[2]


def feature_spec(config: dict[str, Any], problems: list[str]) -> FeatureSpec:
    section = Section(config, "preprocessor", problems)
    rate = section.count("sample_rate", 16000)
    window = section.count("n_window_size", int(section.number("window_size", 0.02) * rate))
    hop = section.count("n_window_stride", int(section.number("window_stride", 0.01) * rate))
    for key, value in {
        "window": "hann",
        "log": True,
        "log_zero_guard_type": "add",
        "frame_splicing": 1,
        "exact_pad": False,
        "pad_value": 0,
        "mag_power": 2.0,
        "mel_norm": "slaney",
        "use_torchaudio": False,
    }.items():
        section.choice(key, value, value)
    normalize = section.choice("normalize", "per_feature", "per_feature", "NA", None, "None")
    spec = FeatureSpec(
        mel_bins=section.count("features", 64),
        sample_rate=rate,
        fft_samples=section.count("n_fft", 2 ** math.ceil(math.log2(window))),
        window_samples=window,
        hop_samples=hop,
        preemphasis=0.0 if section.get("preemph", 1) is None else section.number("preemph", 0.97),
        mel_min_hz=section.number("lowfreq", 0),
        mel_max_hz=section.number("highfreq", 0) or rate / 2,
        normalize=normalize == "per_feature",
        log_guard=section.number("log_zero_guard_value", 2**-24),
    )
    section.finish()
    return spec


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and [type(item) for item in value] == [int, int]


def _contexts(section: Section, local: bool) -> tuple[Context, ...]:
    sizes = section.get("att_context_size") or [-1, -1]
    sizes = [sizes] if _is_pair(sizes) else sizes
    if not isinstance(sizes, list) or not all(map(_is_pair, sizes)):
        section.reject("att_context_size", "[left, right], or a list of those")
        return ((-1, -1),)
    if local and (len(sizes) > 1 or not 0 < sizes[0][0] == sizes[0][1]):
        section.reject("att_context_size", "with local attention, one size for both sides")
    return tuple((left, right) for left, right in sizes)


def encoder_spec(
    config: dict[str, Any], problems: list[str]
) -> tuple[EncoderSpec, tuple[Context, ...]]:
    section = Section(config, "encoder", problems)
    width, kernel = section.count("d_model"), section.count("conv_kernel_size", 31)
    section.count("feat_in")
    section.choice("feat_out", -1, -1, width)
    section.choice("reduction", None, None)
    section.choice("global_tokens", 0, 0)
    section.choice("att_chunk_context_size", None, None)
    section.choice("conv_context_style", "regular", "regular")
    attention = section.choice("self_attention_model", "rel_pos", "rel_pos", "rel_pos_local_attn")
    style = section.choice("att_context_style", "regular", "regular", "chunked_limited")
    contexts = _contexts(section, local=attention != "rel_pos")
    conv_context = section.get("conv_context_size") or [kernel // 2] * 2
    conv_context = [kernel - 1, 0] if conv_context == "causal" else conv_context
    if not _is_pair(conv_context) or sum(conv_context) != kernel - 1:
        section.reject("conv_context_size", "'causal', or [left, right] that fit the kernel")
        conv_context = [0, 0]
    has_bias = section.choice("use_bias", True, True, False)
    spec = EncoderSpec(
        layers=section.count("n_layers", most=256),
        width=width,
        heads=section.count("n_heads", 4),
        feed_forward_width=width * section.count("ff_expansion_factor", 4),
        conv_kernel=kernel,
        conv_left=conv_context[0],
        conv_norm=section.choice("conv_norm_type", "batch_norm", "batch_norm", "layer_norm"),
        subsampling=section.choice("subsampling", "striding", "dw_striding", "striding"),
        subsampling_factor=section.choice("subsampling_factor", 4, 4, 8),
        subsampling_channels=section.count("subsampling_conv_channels", width),
        causal_subsampling=section.choice("causal_downsampling", False, False, True),
        scale_input=section.choice("xscaling", True, True, False),
        linear_bias=has_bias,
        conv_bias=has_bias,
        chunked=style == "chunked_limited" and attention == "rel_pos",
    )
    section.finish()
    return spec, contexts


def transducer_spec(config: dict[str, Any], pieces: int, problems: list[str]) -> HeadSpec:
    decoder, prednet, joint, jointnet, decoding, greedy = (
        Section(config, path, problems)
        for path in (
            *("decoder", "decoder.prednet", "joint", "joint.jointnet"),
            *("decoding", "decoding.greedy"),
        )
    )
    decoder.choice("normalization_mode", None, None)
    decoder.choice("blank_as_pad", True, True)
    width = prednet.count("pred_hidden")
    prednet.choice("rnn_hidden_size", -1, -1, width)
    decoding.choice("big_blank_durations", None, None, [])
    decoding.choice("temperature", 1.0, 1.0)
    durations = decoding.get("durations") or []
    extra = joint.get("num_extra_outputs") or 0
    if not isinstance(durations, list) or [type(d) for d in durations] != [int] * len(durations):
        decoding.reject("durations", "a list of whole numbers")
        durations = []
    elif len(durations) != extra:
        joint.reject("num_extra_outputs", f"{len(durations)}, the number of decoding.durations")
    return HeadSpec(
        "tdt" if durations else "rnnt",
        pieces + 1,
        pieces,
        durations=tuple(durations),
        lstm_layers=prednet.count("pred_rnn_layers", most=8),
        lstm_width=width,
        joint_width=jointnet.count("joint_hidden"),
        activation=jointnet.choice("activation", None, "relu", "tanh", "sigmoid"),
        max_symbols=greedy.count("max_symbols", greedy.count("max_symbols_per_step", 10)),
    )
