"""What onnxruntime-genai and parakeet-rs have in common: they run Nemotron's streaming RNNT.

Both allocate NeMo's two caches and a frame from one hidden size, and only pass them along. So that
size is twice the encoder's width, which holds keys and values, and the rest is shaped to fit it.
Both find their files by name, so each variant has a folder.
"""

from abc import abstractmethod

from asrport.contract.graph import F32, I64, Port
from asrport.heads.transducer import Transducer
from asrport.layouts import nemo_style
from asrport.layouts.layout import Files, Layout, Made, Target, tokens_json

CACHE_NAMES = ("cache_last_channel", "cache_last_time", "cache_last_channel_len")


def hidden_size(target: Target) -> int:
    """The width that the runtime is told."""
    return 2 * target.spec.encoder.width


def cache_ports(target: Target, leading: tuple[int, int], is_next: bool) -> tuple[Port, ...]:
    """The state of one stream. `leading` has the batch and the layers, in the runtime's order."""
    encoder, hidden = target.spec.encoder, hidden_size(target)
    kinds = (
        ("reshaped_attention_cache", F32, (*leading, encoder.context[0], hidden)),
        ("reshaped_conv_cache", F32, (*leading, hidden, encoder.conv_left // 2)),
        ("cache_lengths", I64, (1,)),
    )
    return tuple(
        Port(f"{name}_next", f"next_{role}", dtype, shape)
        if is_next
        else Port(name, role, dtype, shape)
        for name, (role, dtype, shape) in zip(CACHE_NAMES, kinds, strict=True)
    )


class CacheAwareLayout(Layout):
    """A folder for each variant, with the runtime's files in it."""

    vocabulary_path = "tokens.json"
    data_suffix = ".data"
    embeds_weights = True
    only_streams = True

    @abstractmethod
    def variant_files(self, target: Target) -> Files:
        """What the runtime reads beside the graphs."""

    def sidecars(self, target: Target, made: Made) -> Files:
        files = self.variant_files(target).items()
        return {self.vocabulary_path: tokens_json(target)} | {
            f"{variant}/{name}": content
            for variant in target.recipe.variants
            for name, content in files
        }

    def refusals(self, target: Target) -> dict[str, bool]:
        encoder, head = target.spec.encoder, target.spec.head
        is_rnnt = isinstance(target.head, Transducer) and not head.durations
        return nemo_style.front_end_refusals(target) | {
            "it runs only an RNNT made with --streaming": not (is_rnnt and target.recipe.streaming),
            "it needs the blank to be the last token": is_rnnt
            and head.blank_id != head.classes - 1,
            "it does not start afresh when an utterance ends, and would miss what follows": bool(
                head.ending_ids
            ),
            "its caches cannot hold this model's": bool(encoder.conv_left % 2)
            or head.joint_width > hidden_size(target),
        }
