"""Turns a NeMo config into a `ModelSpec`, listing every setting that we do not implement.

Defaults are those of NeMo 3.0's constructors.
"""

import math
from itertools import product
from typing import Any

from asrport.contract.model import EncoderSpec, FeatureSpec, HeadSpec, PromptSpec
from asrport.loaders.checkpoint import Context, prompt_spec
from asrport.loaders.nemo.package import TRAINING_SECTIONS, settings_in

_MODULES = {
    "preprocessor": {"AudioToMelSpectrogramPreprocessor"},
    "encoder": {"ConformerEncoder"},
    "decoder": {"ConvASRDecoder", "RNNTDecoder"},
    "aux_ctc.decoder": {"ConvASRDecoder"},
    "joint": {"RNNTJoint"},
    "transf_encoder": {"TransformerEncoder"},
    "transf_decoder": {"get_nemo_transformer"},
    "head": {"TokenClassifier"},
    "loss": {"SmoothedCrossEntropyLoss"},
    "tokenizer.custom_tokenizer": {"CanaryTokenizer", "CanaryBPETokenizer"},
}
# The package of nemo.collections that holds a section's class, where it is not asr.modules.
_PACKAGES = {
    "head": "asr.parts.submodules",
    "loss": "common.losses",
    "tokenizer.custom_tokenizer": "common.tokenizers",
}
# Model classes of NeMo's that compute something else. Any other, such as the end-of-utterance model
# or a user's own subclass, is taken for its base class, to which its tensors must then fit exactly.
_OTHER_MODELS = {
    "CTCBPEModelWithPrompt": "a language prompt before two heads",
    "MultiTalker": "speaker kernels",
    "EncDecTransf": "an attention decoder without a prompt",
}
# Keys that do not change which token is the best in evaluation.
_HARMLESS = {
    "preprocessor": "dither pad_to rng nb_augmentation_prob nb_max_freq stft_conv stft_exact_pad "
    "use_torchaudio",
    "encoder": "dropout dropout_pre_encoder dropout_emb dropout_att att_context_probs untie_biases "
    "pos_emb_max_len subsampling_conv_chunking_factor stochastic_depth_drop_prob "
    "stochastic_depth_mode stochastic_depth_start_layer use_pytorch_sdpa use_pytorch_sdpa_backends "
    "sync_max_audio_length reduction_position",
    "decoder": "prednet vocab_size random_state_sampling feat_in num_classes vocabulary init_mode",
    "aux_ctc.decoder": "feat_in num_classes vocabulary init_mode",
    "decoder.prednet": "dropout t_max forget_gate_bias weights_init_scale hidden_hidden_bias_scale",
    "joint": "jointnet num_classes vocabulary log_softmax preserve_memory fuse_loss_wer "
    "fused_batch_size experimental_fuse_loss_wer masking_prob",
    "joint.jointnet": "dropout encoder_hidden pred_hidden",
    "transf_decoder": "config_dict",
    "transf_decoder.config_dict": "vocab_size num_token_types learn_positional_encodings "
    "embedding_dropout ffn_dropout attn_score_dropout attn_layer_dropout",
    "head": "activation log_softmax hidden_size num_classes dropout use_transformer_init",
}
# What NeMo's greedy decoders allow on one frame, unless the config says otherwise.
_DEFAULT_MAX_SYMBOLS = 10


class Section:
    """Reads one section's settings. A key that is neither read nor harmless is a problem."""

    def __init__(self, config: dict[str, Any], path: str, problems: list[str]) -> None:
        values: Any = config
        for key in path.split("."):
            values = values.get(key) if isinstance(values, dict) else None
        self.values: dict[str, Any] = values if isinstance(values, dict) else {}
        self.path, self.problems = path, problems
        self.unread = set(self.values) - {"_target_", *_HARMLESS.get(path, "").split()}

    def get(self, key: str, default: Any = None) -> Any:
        """A value as it stands."""
        self.unread.discard(key)
        return self.values.get(key, default)

    def reject(self, key: str, supported: object) -> None:
        """Notes that a value is not among those supported."""
        self.problems.append(f"{self.path}.{key} is {self.get(key)!r}; supported: {supported}")

    def choice(self, key: str, default: Any, *supported: Any) -> Any:
        """A value that must be one of `supported`."""
        if (value := self.get(key, default)) not in supported:
            self.reject(key, ", ".join(map(repr, supported)))
            return supported[0]
        return value

    def number(self, key: str, default: float | None = None) -> float:
        """A value that must be a number."""
        value = self.get(key, default)
        try:  # YAML 1.1 reads 1e-5 as text, where NeMo's parser reads a number
            return float(default if value is None else value)  # type: ignore[arg-type]
        except TypeError, ValueError:
            self.reject(key, "a number")
            return 1.0

    def count(self, key: str, default: int | None = None, most: int = 10**6) -> int:
        """A value that must be a positive whole number. NeMo writes -1 for the default."""
        value = self.get(key)
        value = default if value in (None, -1) else value
        if isinstance(value, int) and 0 < value <= most:
            return value
        self.reject(key, f"a whole number from 1 to {most}")
        return 1

    def finish(self) -> None:
        """Notes each key that was not read."""
        self.problems += [f"{self.path}.{key} is unknown" for key in sorted(map(str, self.unread))]


def module_problems(config: dict[str, Any]) -> list[str]:
    """Anything that would make NeMo build other than the known ASR modules."""
    problems = []
    kept = {key: value for key, value in config.items() if key not in TRAINING_SECTIONS}
    for path, value in settings_in(config):
        section, _, key = path.rpartition(".")
        if key in ("_target_", "cls"):
            package, _, name = str(value).rpartition(".")
            home = _PACKAGES.get(section, "asr.modules")
            in_nemo = f"{package}.".startswith(f"nemo.collections.{home}.")
            for_training = path.partition(".")[0] not in kept and str(value).startswith(
                ("nemo.collections.asr.", "nemo.core.optim.", "torch.optim.")
            )
            if not for_training and (not in_nemo or name not in _MODULES.get(section, ())):
                problems.append(f"{path} is {value!r}, which is not a FastConformer ASR module")
        elif isinstance(value, str) and path.partition(".")[0] in kept and _calls_resolver(value):
            problems.append(f"{path} is {value!r}, which would run a resolver")
    for mark, feature in _OTHER_MODELS.items():
        if mark in (target := str(config.get("target"))):
            problems.append(f"target is {target!r}, which has {feature}")
    if config.get("adapters"):
        problems.append("it has adapters")
    return sorted(problems)


def _calls_resolver(value: str) -> bool:
    return ":" in value.partition("${")[2]


def feature_spec(config: dict[str, Any], problems: list[str]) -> FeatureSpec:
    """The front end's settings."""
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
    }.items():
        section.choice(key, value, value)
    normalize = section.choice("normalize", "per_feature", "per_feature", "NA", None, "None", False)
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


def _buffered_contexts(section: Section) -> list[Context]:
    """Each (left, chunk, right) of a unified model. Its config lists the choices for each part."""
    choices = section.get("att_chunk_context_size") or []
    if not isinstance(choices, list) or not all(isinstance(part, list) for part in choices):
        section.reject("att_chunk_context_size", "three lists of sizes")
        return []
    bounded = [[n for n in part[:32] if type(n) is int and n >= 0] for part in choices]
    return [sizes for sizes in product(*bounded) if sizes[1]] if len(bounded) == 3 else []


def _has_global_token(section: Section, is_local: bool) -> bool:
    """NeMo reads these keys for local attention only."""
    section.get("global_tokens_spacing")  # a single token is always the first frame
    count, separate = section.get("global_tokens"), section.get("global_attn_separate")
    if is_local and separate:
        section.reject("global_attn_separate", False)
    if is_local and count not in (None, 0, 1):
        section.reject("global_tokens", "0 or 1: with more, NeMo's own result depends on the batch")
    return is_local and bool(count)


def encoder_spec(
    config: dict[str, Any], problems: list[str]
) -> tuple[EncoderSpec, tuple[Context, ...]]:
    """The encoder's settings, and the attention contexts that it was trained with."""
    section = Section(config, "encoder", problems)
    width, kernel = section.count("d_model"), section.count("conv_kernel_size", 31)
    section.count("feat_in")
    section.choice("feat_out", -1, -1, width)
    reduction_factor = section.count("reduction_factor", 1)
    if section.get("reduction") and reduction_factor > 1:
        section.reject("reduction", None)
    section.choice("conv_context_style", "regular", "regular", "dcc")  # NeMo never uses it
    attention = section.choice("self_attention_model", "rel_pos", "rel_pos", "rel_pos_local_attn")
    style = section.choice(
        "att_context_style", "regular", "regular", "chunked_limited", "chunked_limited_with_rc"
    )
    is_local = attention == "rel_pos_local_attn"
    contexts, buffered = _contexts(section, is_local), _buffered_contexts(section)
    if style == "chunked_limited_with_rc":  # until it is set up to stream, NeMo attends to all
        contexts = ((-1, -1), *buffered)
        if is_local:
            section.reject("att_context_style", "with local attention, 'regular'")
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
        chunked=style == "chunked_limited" and not is_local,
        global_token=_has_global_token(section, is_local),
    )
    section.finish()
    return spec, contexts


def language_prompt(config: dict[str, Any], width: int, problems: list[str]) -> PromptSpec | None:
    """The prompt network, which only NeMo's class for it builds."""
    defaults = Section(config, "model_defaults", problems)
    if "WithPrompt" not in str(config.get("target")) or not defaults.get(
        "initialize_prompt_feature"
    ):
        return None
    count = defaults.count("num_prompts", 128)
    return prompt_spec(count, 2 * width, defaults.get("prompt_dictionary"), problems)


def ctc_spec(config: dict[str, Any], pieces: int, problems: list[str]) -> HeadSpec:
    """The CTC head, alone or in a hybrid, for a vocabulary of `pieces` without the blank."""
    section = Section(config, "aux_ctc.decoder" if "joint" in config else "decoder", problems)
    section.choice("add_blank", True, True)
    section.finish()
    return HeadSpec("ctc", pieces + 1, pieces, log_probs=True)


def _durations(config: dict[str, Any], problems: list[str]) -> list[int]:
    """A TDT's durations. Those of the loss overrule those of `decoding`, as they do in NeMo."""
    loss, section = Section(config, "loss", problems), Section(config, "decoding", problems)
    section.choice("big_blank_durations", None, None, [])
    if str(loss.get("loss_name")).startswith("multiblank"):
        loss.reject("loss_name", "a loss with one blank")
    if loss.get("loss_name") == "tdt":
        section = Section(config, "loss.tdt_kwargs", problems)
    durations = section.get("durations") or []
    if isinstance(durations, list) and all(type(d) is int and d >= 0 for d in durations):
        return durations
    section.reject("durations", "a list of whole numbers")
    return []


def transducer_spec(config: dict[str, Any], pieces: int, problems: list[str]) -> HeadSpec:
    """The RNNT or TDT head, for a vocabulary of `pieces` without the blank."""
    paths = ("decoder", "decoder.prednet", "joint", "joint.jointnet")
    decoder, prednet, joint, jointnet = sections = [Section(config, p, problems) for p in paths]
    decoder.choice("normalization_mode", None, None)
    decoder.choice("blank_as_pad", True, True)
    width = prednet.count("pred_hidden")
    prednet.choice("rnn_hidden_size", -1, -1, width)
    durations = _durations(config, problems)
    if (joint.get("num_extra_outputs") or 0) != len(durations):
        joint.reject("num_extra_outputs", f"{len(durations)}, the number of durations")
    greedy = Section(config, "decoding.greedy", problems)
    per_step = greedy.count("max_symbols_per_step", _DEFAULT_MAX_SYMBOLS)
    spec = HeadSpec(
        "tdt" if durations else "rnnt",
        pieces + 1,
        pieces,
        durations=tuple(durations),
        lstm_layers=prednet.count("pred_rnn_layers", most=8),
        lstm_width=width,
        joint_width=jointnet.count("joint_hidden"),
        activation=jointnet.choice("activation", None, "relu", "tanh", "sigmoid"),
        max_symbols=greedy.count("max_symbols", per_step),
    )
    for section in sections:
        section.finish()
    return spec
