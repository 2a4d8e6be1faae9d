"""The facts about a model that decide what it computes."""

from dataclasses import dataclass
from typing import Literal

# The pieces with which a model marks an end, and what a stream calls each.
ENDINGS = {"<EOU>": "end_of_utterance", "<EOB>": "end_of_backchannel"}
# In Canary's prompt, the pieces before the two languages, and those after the punctuation's.
PROMPT_OPENING = ("<|startofcontext|>", "<|startoftranscript|>", "<|emo:undefined|>")
PROMPT_CLOSING = ("<|noitn|>", "<|notimestamp|>", "<|nodiarize|>")


@dataclass(frozen=True)
class FeatureSpec:
    """A log-mel front end: centred STFT, symmetric Hann window, power, Slaney mel filters."""

    mel_bins: int
    sample_rate: int
    fft_samples: int
    window_samples: int
    hop_samples: int
    preemphasis: float
    mel_min_hz: float
    mel_max_hz: float
    normalize: bool
    log_guard: float = 2.0**-24
    normalize_epsilon: float = 1e-5
    pad_mode: Literal["constant", "reflect"] = "constant"
    leading_silence_seconds: float = 0.0

    @property
    def leading_samples(self) -> int:
        """The silence that goes before every clip."""
        return round(self.leading_silence_seconds * self.sample_rate)


@dataclass(frozen=True)
class EncoderSpec:
    """A Conformer encoder. `context` is (left, right) in encoder frames; -1 is unlimited."""

    layers: int
    width: int
    heads: int
    feed_forward_width: int
    conv_kernel: int
    conv_left: int
    conv_norm: Literal["batch_norm", "layer_norm"]
    subsampling: Literal["dw_striding", "striding"]
    subsampling_factor: int
    subsampling_channels: int
    causal_subsampling: bool
    scale_input: bool
    linear_bias: bool
    conv_bias: bool
    chunked: bool = False
    context: tuple[int, int] = (-1, -1)
    # For buffered streaming: `context` lies around each chunk of this many frames, not each frame.
    buffered_chunk: int = 0
    # With local attention: whether the first frame sees, and is seen by, all others.
    global_token: bool = False
    # With chunks of one frame, a stream's second window still opens with zeros. NeMo takes them for
    # features, and transformers for padding.
    pads_second_window: bool = False

    @property
    def stages(self) -> int:
        """How many stride-2 convolutions the subsampling has."""
        return self.subsampling_factor.bit_length() - 1

    def subsampled(self, size: int) -> int:
        """What the stride-2 convolutions leave of `size` feature frames, or of mel bins."""
        for _ in range(self.stages):
            size = (size + 1 + self.causal_subsampling) // 2
        return size


@dataclass(frozen=True)
class Task:
    """What a model is told of a recording. Languages go by its own names; None is its default."""

    language: str | None = None
    target_language: str | None = None
    punctuation: bool | None = None


@dataclass(frozen=True)
class LanguageTable:
    """The number by which a model is told each language. `default` is used when none is given."""

    languages: dict[str, int]
    default: str

    def name_of(self, language: str | None) -> str | None:
        """The model's own name for a language: that very one, or else one with the same code."""
        if language is None:
            return self.default
        wanted = language.replace("_", "-").casefold()
        code = wanted.partition("-")[0]
        names = {name.casefold(): name for name in self.languages}
        regional = (name for folded, name in names.items() if folded.startswith(f"{code}-"))
        return names.get(wanted) or names.get(code) or next(regional, None)


@dataclass(frozen=True)
class TextDecoderSpec(LanguageTable):
    """A Transformer that writes up to `positions` tokens, counting its prompt."""

    layers: int
    width: int
    heads: int
    feed_forward_width: int
    positions: int
    # Whether a linear layer stands between it and the encoder.
    projects_encoder: bool
    opening_ids: tuple[int, ...]
    # The tokens that ask for no punctuation, and for punctuation.
    punctuation_ids: tuple[int, ...]
    closing_ids: tuple[int, ...]
    # What it does unless it is told: a fine-tune may leave out punctuation, or translate.
    punctuates: bool = True
    default_target: str | None = None

    def prompt(self, task: Task) -> list[int]:
        """The tokens that set it a task."""
        spoken = task.language or self.default
        written = task.target_language or self.default_target or spoken
        punctuates = self.punctuates if task.punctuation is None else task.punctuation
        languages = (self.languages[spoken], self.languages[written])
        punctuation = self.punctuation_ids[punctuates]
        return [*self.opening_ids, *languages, punctuation, *self.closing_ids]


@dataclass(frozen=True)
class HeadSpec:
    """A head's settings. `kind` is a key of `heads.catalog.HEADS`; `classes` counts the blank."""

    kind: str
    classes: int
    blank_id: int
    # NeMo's CTC decoder returns log-probabilities, transformers' raw scores.
    log_probs: bool = False
    durations: tuple[int, ...] = ()
    lstm_layers: int = 0
    lstm_width: int = 0
    joint_width: int = 0
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"
    max_symbols: int = 10
    # NeMo caps the tokens of a frame. transformers caps a clip's steps, and for RNNT both.
    cap_frame: bool = True
    cap_clip: bool = False
    stop_ids: tuple[int, ...] = ()
    # Tokens that end an utterance, after which the prediction network starts afresh.
    ending_ids: tuple[int, ...] = ()
    text_decoder: TextDecoderSpec | None = None

    @property
    def encoded_width(self) -> int:
        """The width of a frame as the encoder's graph returns it."""
        if text := self.text_decoder:
            return 2 * text.layers * text.width
        return self.joint_width or self.classes


@dataclass(frozen=True)
class PromptSpec(LanguageTable):
    """A network after the encoder that takes one of `count` prompts, each for a language."""

    count: int
    hidden_width: int


@dataclass(frozen=True)
class ModelSpec:
    """All the settings of a model, from samples to tokens."""

    features: FeatureSpec
    encoder: EncoderSpec
    head: HeadSpec
    prompt: PromptSpec | None = None

    @property
    def language_table(self) -> LanguageTable | None:
        """The languages that it can be told of, if any."""
        return self.prompt or self.head.text_decoder

    @property
    def frame_seconds(self) -> float:
        """The time that one encoder frame covers."""
        hop_seconds = self.features.hop_samples / self.features.sample_rate
        return hop_seconds * self.encoder.subsampling_factor


@dataclass(frozen=True)
class Vocabulary:
    """Pieces by id, the blank among them. Special ids are left out of the text."""

    pieces: tuple[str, ...]
    special_ids: tuple[int, ...]
    unknown_id: int | None = None
    scores: tuple[float, ...] | None = None
