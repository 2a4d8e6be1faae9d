"""What onnx-asr, parakeet.js and sherpa-onnx have in common: NeMo's own export conventions."""

from asrport.contract.graph import GraphSpec, Port
from asrport.layouts.layout import I32, Target

SUFFIXES = {"fp32": "", "q8": ".int8"}


def graph_path(stem: str, variant: str) -> str:
    return f"{stem}{SUFFIXES.get(variant, f'.{variant}')}.onnx"


def encoder_graph(target: Target, path: str) -> GraphSpec:
    if target.spec.head.kind == "ctc":
        encoded = target.encoded("logprobs", "log_probs")
    else:
        encoded = target.encoded("outputs", transposed=True)
    features = target.features("audio_signal", transposed=True)
    lengths = target.counts("encoded_lengths", "encoded_lengths")
    return GraphSpec(
        "encoder",
        path,
        (features, target.counts("length", "lengths"), *target.caches()),
        (encoded, lengths, *target.caches("next_")),
    )


def decoder_inputs(target: Target) -> tuple[Port, ...]:
    return (
        Port("targets", "token", I32, ("batch", 1)),
        Port("target_length", "token_count", I32, ("batch",)),
        *target.states("input_states_1", "input_states_2"),
    )


def joint_output(target: Target) -> Port:
    head = target.spec.head
    return Port(
        "outputs", "joint_logits", "float32", ("batch", 1, 1, head.classes + len(head.durations))
    )


def token_list(target: Target) -> bytes:
    pieces = [*target.vocabulary.pieces[:-1], "<blk>"]
    return "".join(f"{piece} {index}\n" for index, piece in enumerate(pieces)).encode()


def front_end_refusals(target: Target) -> dict[str, bool]:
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
    head = target.spec.head
    return front_end_refusals(target) | {
        "it takes a duration's index for the duration": head.durations
        != tuple(range(len(head.durations))),
        "it needs the blank to be the last token": head.blank_id != head.classes - 1,
        "it cannot list a token that holds white space": any(
            len(piece.split()) != 1 for piece in target.vocabulary.pieces
        ),
    }
