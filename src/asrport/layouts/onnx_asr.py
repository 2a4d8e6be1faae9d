"""onnx-asr's folder, which parakeet.js reads too."""

from asrport.contract.graph import F32, GraphSpec, Port
from asrport.layouts import nemo_style
from asrport.layouts.layout import Files, Layout, Made, Target, json_bytes


class OnnxAsr(Layout):
    """An encoder, and for a transducer one graph for the prediction and joint networks."""

    vocabulary_path = "vocab.txt"
    data_suffix = ".data"
    embeds_weights = True

    def graphs(self, target: Target, variant: str) -> tuple[GraphSpec, ...]:
        head = target.spec.head
        if target.head.scores_frames:
            return (nemo_style.encoder_graph(target, nemo_style.graph_path("model", variant)),)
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
        return {"config.json": json_bytes(config), "vocab.txt": nemo_style.token_list(target)}

    def refusals(self, target: Target) -> dict[str, bool]:
        spec, is_raw = target.spec, not target.spec.features.normalize
        loses_a_frame = target.head.scores_frames and spec.encoder.causal_subsampling
        return nemo_style.shared_refusals(target) | {
            "it always normalises features, and this model takes them raw": is_raw,
            "it has front ends for 80 and 128 mel bins only": spec.features.mel_bins
            not in (80, 128),
            "it would drop the last frame of a CTC model with causal subsampling": loses_a_frame,
            "it does not stream": target.recipe.streaming,
        }
