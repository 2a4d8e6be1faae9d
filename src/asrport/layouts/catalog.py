"""The layouts by name, and which of them can carry a target."""

from importlib import import_module

from asrport.errors import OptionError
from asrport.layouts import LAYOUT_NAMES, fixed_ctc, native
from asrport.layouts.layout import Layout, Target

LAYOUTS: dict[str, Layout] = {
    name: import_module(f"asrport.layouts.{name.replace('-', '_')}").LAYOUT for name in LAYOUT_NAMES
}


def _streaming_refusals(target: Target) -> dict[str, bool]:
    encoder = target.spec.encoder
    left, right = encoder.context
    return {
        "its attention is not limited to chunks with a bounded past": left <= 0
        or not (right == 0 or (right > 0 and encoder.chunked and left % (right + 1) == 0)),
        "its convolutions look ahead": encoder.conv_left != encoder.conv_kernel - 1,
        "its subsampling looks ahead": not encoder.causal_subsampling,
        "it normalises features over the whole clip": target.spec.features.normalize,
    }


def _refuse(subject: str, refusals: dict[str, bool]) -> None:
    if reasons := [reason for reason, applies in refusals.items() if applies]:
        raise OptionError(f"{subject}: {'; '.join(reasons)}.")


def layout_for(target: Target) -> Layout:
    recipe = target.recipe
    if recipe.streaming:
        _refuse("This model cannot stream", _streaming_refusals(target))
    layout = LAYOUTS[recipe.layout]
    _refuse(f"{recipe.layout} would get this export wrong", layout.refusals(target))
    if layout is native.LAYOUT and recipe.fixed_frames and target.spec.head.kind == "ctc":
        return fixed_ctc.LAYOUT
    return layout
