"""onnx-asr's folder, which parakeet.js reads too."""

from asrport.contract.graph import F32, I64, GraphSpec, Port
from asrport.layouts import nemo_style
from asrport.layouts.layout import Files, Layout, Made, PromptRepair, Target, json_bytes


def _attention_graphs(target: Target, variant: str) -> tuple[GraphSpec, ...]:
    """It only passes the embeddings and the mems along, so they can be keys and values."""
    head = target.spec.head
    encoded = target.encoded("encoder_embeddings")
    mask = Port("encoder_mask", "encoded_mask", I64, encoded.shape[:2])
    cache, next_cache = ((1, "batch", axis, head.encoded_width) for axis in ("past", "all_tokens"))
    return (
        GraphSpec(
            "encoder",
            nemo_style.graph_path("encoder-model", variant),
            (target.features("audio_signal", transposed=True), target.counts("length", "lengths")),
            (encoded, mask, target.counts("encoded_lengths", "encoded_lengths")),
        ),
        GraphSpec(
            "decoder",
            nemo_style.graph_path("decoder-model", variant),
            (
                Port("input_ids", "tokens", I64, ("batch", "tokens")),
                encoded,
                mask,
                Port("decoder_mems", "stacked_cache", F32, cache),
            ),
            (
                Port("logits", "step_log_probs", F32, ("batch", 1, head.classes)),
                Port("decoder_hidden_states", "next_stacked_cache", F32, next_cache),
            ),
        ),
    )


class OnnxAsr(Layout):
    """An encoder, and one decoder graph for any head but CTC."""

    vocabulary_path = "vocab.txt"
    data_suffix = ".data"
    embeds_weights = True

    def graphs(self, target: Target, variant: str) -> tuple[GraphSpec, ...]:
        head = target.spec.head
        if target.head.scores_frames:
            return (nemo_style.encoder_graph(target, nemo_style.graph_path("model", variant)),)
        if head.text_decoder:
            return _attention_graphs(target, variant)
        frame = Port(
            "encoder_outputs", "frame", F32, ("batch", head.joint_width, 1), transposed=True
        )
        states = nemo_style.next_states(target)
        return (
            nemo_style.encoder_graph(target, nemo_style.graph_path("encoder-model", variant)),
            GraphSpec(
                "decoder_joint",
                nemo_style.graph_path("decoder_joint-model", variant),
                (frame, *nemo_style.decoder_inputs(target)),
                (nemo_style.joint_output(target), *states),
            ),
        )

    def sidecars(self, target: Target, made: Made) -> Files:
        spec = target.spec
        config = {
            "model_type": f"nemo-conformer-{spec.head.kind}",
            "features_size": spec.features.mel_bins,
            "subsampling_factor": spec.encoder.subsampling_factor,
            "max_tokens_per_step": spec.head.max_symbols,
        }
        if text := spec.head.text_decoder:
            config["max_sequence_length"] = text.positions
        return {"config.json": json_bytes(config), "vocab.txt": nemo_style.token_list(target)}

    def prompt_repair(self, target: Target) -> PromptRepair | None:
        return nemo_style.prompt_repair(target, sends_space=True)

    def refusals(self, target: Target) -> dict[str, bool]:
        spec, is_raw = target.spec, not target.spec.features.normalize
        loses_a_frame = target.head.scores_frames and spec.encoder.causal_subsampling
        return nemo_style.shared_refusals(target) | {
            "it always normalises features, and this model takes them raw": is_raw,
            "it has front ends for 80 and 128 mel bins only": spec.features.mel_bins
            not in (80, 128),
            "it would drop the last frame of a CTC model with causal subsampling": loses_a_frame,
            "it does not stream": target.recipe.streaming or bool(spec.encoder.buffered_chunk),
        }
