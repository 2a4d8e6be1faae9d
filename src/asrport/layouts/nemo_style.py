"""What onnx-asr, parakeet.js and sherpa-onnx have in common: NeMo's own export conventions."""

from asrport.contract.graph import I32, GraphSpec, Port
from asrport.contract.model import PROMPT_CLOSING, PROMPT_OPENING
from asrport.heads.attention import AttentionHead
from asrport.heads.ctc import Ctc
from asrport.heads.transducer import Transducer
from asrport.layouts.layout import PromptRepair, Target

SUFFIXES = {"fp32": "", "q8": ".int8"}


def graph_path(stem: str, variant: str) -> str:
    """A graph's file name, as in `encoder.int8.onnx`."""
    return f"{stem}{SUFFIXES.get(variant, f'.{variant}')}.onnx"


def encoder_graph(target: Target, path: str) -> GraphSpec:
    """The encoder, channels first, with the names that NeMo gives its tensors."""
    if target.head.scores_frames:
        encoded = target.encoded("logprobs", "log_probs")
    else:
        encoded = target.encoded("outputs", transposed=True)
    features = target.features("audio_signal", transposed=True)
    lengths = target.counts("encoded_lengths", "encoded_lengths")
    return GraphSpec(
        "encoder",
        path,
        (features, target.counts("length", "lengths"), *target.caches(), *target.prompts()),
        (encoded, lengths, *target.caches("next_")),
    )


def decoder_inputs(target: Target) -> tuple[Port, ...]:
    """The last token and the LSTM states."""
    return (
        Port("targets", "token", I32, ("batch", 1)),
        Port("target_length", "token_count", I32, ("batch",)),
        *Transducer(target.spec.head).state_ports("input_states_1", "input_states_2"),
    )


def next_states(target: Target) -> tuple[Port, ...]:
    """The LSTM states that a decoder graph returns."""
    return Transducer(target.spec.head).state_ports("output_states_1", "output_states_2", "next_")


def joint_output(target: Target, name: str = "outputs") -> Port:
    """The token and duration scores together."""
    head = target.spec.head
    return Port(
        name, "joint_logits", "float32", ("batch", 1, 1, head.classes + len(head.durations))
    )


def token_list(target: Target) -> bytes:
    """A line for each token: its piece and its id."""
    pieces = list(target.vocabulary.pieces)
    if not target.spec.head.text_decoder:
        pieces[-1] = "<blk>"
    return "".join(f"{piece} {index}\n" for index, piece in enumerate(pieces)).encode()


def prompt_repair(target: Target, sends_space: bool) -> PromptRepair | None:
    """Some sources put a space before the prompt. Each runtime always does, or never."""
    if (text := target.spec.head.text_decoder) is None:
        return None
    wants_space = len(text.opening_ids) > len(PROMPT_OPENING)
    return None if wants_space == sends_space else PromptRepair(text.opening_ids[0], wants_space)


def _has_usual_prompt(target: Target) -> bool:
    if (text := target.spec.head.text_decoder) is None:
        return True
    ids = (*text.opening_ids, *text.punctuation_ids, *text.closing_ids)
    usual = (*PROMPT_OPENING, "<|nopnc|>", "<|pnc|>", *PROMPT_CLOSING)
    return tuple(target.vocabulary.pieces[index] for index in ids) in (usual, ("▁", *usual))


def front_end_refusals(target: Target) -> dict[str, bool]:
    """Where a runtime with its own, fixed front end would compute other features."""
    features = target.spec.features
    framing = (features.sample_rate, features.window_samples, features.hop_samples)
    band = (features.fft_samples, features.mel_min_hz, features.mel_max_hz)
    return {
        "its front end is fixed at 16 kHz, a 25 ms window, a 10 ms hop, a 512-point FFT, 0-8 kHz "
        "and pre-emphasis 0.97": (*framing, *band, features.preemphasis, features.log_guard)
        != (16000, 400, 160, 512, 0, 8000, 0.97, 2**-24),
        "it adds no leading silence, which this model expects": features.leading_samples > 0,
    }


def shared_refusals(target: Target) -> dict[str, bool]:
    """What these runtimes all assume of a model."""
    head = target.spec.head
    return front_end_refusals(target) | {
        "it has no decoder for this head": not isinstance(
            target.head, Ctc | Transducer | AttentionHead
        ),
        "it gives Canary's usual prompt, and this model has another": not _has_usual_prompt(target),
        "it gives a language prompt to no model but one that streams": bool(
            target.spec.prompt
            and not target.recipe.streaming
            and not target.spec.encoder.buffered_chunk
        ),
        "it takes a duration's index for the duration": head.durations
        != tuple(range(len(head.durations))),
        "it needs the blank to be the last token": head.blank_id != head.classes - 1
        and not head.text_decoder,
        "it cannot list a token that holds white space": any(
            len(piece.split()) != 1 for piece in target.vocabulary.pieces
        ),
    }
