"""The layouts by name, and which of them can carry a target."""

from asrport.errors import OptionError
from asrport.layouts.genai import Genai
from asrport.layouts.layout import Layout, Target
from asrport.layouts.native import Native
from asrport.layouts.onnx_asr import OnnxAsr
from asrport.layouts.parakeet_rs import ParakeetRs
from asrport.layouts.sherpa_onnx import SherpaOnnx
from asrport.layouts.transformers_js import TransformersJs

LAYOUTS: dict[str, Layout] = {
    "native": Native(),
    "onnx-asr": OnnxAsr(),
    "sherpa-onnx": SherpaOnnx(),
    "transformers-js": TransformersJs(),
    "genai": Genai(),
    "parakeet-rs": ParakeetRs(),
}


def _streaming_refusals(target: Target) -> dict[str, bool]:
    encoder = target.spec.encoder
    left, right = encoder.context
    in_chunks = right == 0 or (right > 0 and encoder.chunked and left % (right + 1) == 0)
    return {
        "its attention is not limited to chunks with a bounded past": left <= 0 or not in_chunks,
        "its convolutions look ahead": encoder.conv_left != encoder.conv_kernel - 1,
        "its subsampling looks ahead": not encoder.causal_subsampling,
        "it normalises features over the whole clip": target.spec.features.normalize,
        "its decoder needs a whole utterance": not target.head.has_times,
    }


def _refuse(subject: str, refusals: dict[str, bool]) -> None:
    if reasons := [reason for reason, applies in refusals.items() if applies]:
        raise OptionError(f"{subject}: {'; '.join(reasons)}.")


def layout_for(target: Target) -> Layout:
    """The recipe's layout. Raises OptionError if that would compute this model wrongly."""
    recipe = target.recipe
    if recipe.streaming and target.spec.encoder.buffered_chunk:
        raise OptionError("With a context of three numbers it streams as it is: drop --streaming.")
    if recipe.streaming:
        _refuse("This model cannot stream", _streaming_refusals(target))
    if target.spec.encoder.buffered_chunk and (
        recipe.fixed_frames or recipe.leading_silence_seconds or not target.head.has_times
    ):
        raise OptionError("Buffered streaming needs a free length, no leading silence, and times.")
    if recipe.demo and not target.head.has_times:
        raise OptionError(
            "The demo page cannot run a model with an attention decoder: drop --demo."
        )
    layout = LAYOUTS[recipe.layout]
    _refuse(f"{recipe.layout} would get this export wrong", layout.refusals(target))
    return layout.suited_to(target)
