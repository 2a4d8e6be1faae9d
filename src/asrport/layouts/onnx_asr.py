"""onnx-asr's folder, which parakeet.js reads too."""

from asrport.contract.graph import GraphSpec, Port
from asrport.contract.weights import Array
from asrport.layouts import nemo_style
from asrport.layouts.layout import F32, Files, Layout, Target, json_bytes


def graphs(target: Target, variant: str) -> tuple[GraphSpec, ...]:
    head = target.spec.head
    if head.kind == "ctc":
        return (nemo_style.encoder_graph(target, nemo_style.graph_path("model", variant)),)
    frame = Port("encoder_outputs", "frame", F32, ("batch", head.joint_width, 1), transposed=True)
    states = target.states("output_states_1", "output_states_2", "next_")
    return (
        nemo_style.encoder_graph(target, nemo_style.graph_path("encoder-model", variant)),
        GraphSpec(
            "decoder_joint",
            nemo_style.graph_path("decoder_joint-model", variant),
            (frame, *nemo_style.decoder_inputs(target)),
            (nemo_style.joint_output(target), *states),
        ),
    )


def sidecars(target: Target, mel_filters: Array, data_files: dict[str, int]) -> Files:
    spec = target.spec
    config = {
        "model_type": f"nemo-conformer-{spec.head.kind}",
        "features_size": spec.features.mel_bins,
        "subsampling_factor": spec.encoder.subsampling_factor,
        "max_tokens_per_step": spec.head.max_symbols,
    }
    return {"config.json": json_bytes(config), "vocab.txt": nemo_style.token_list(target)}


def refusals(target: Target) -> dict[str, bool]:
    spec = target.spec
    return nemo_style.shared_refusals(target) | {
        "it always normalises features, and this model takes them raw": not spec.features.normalize,
        "it has front ends for 80 and 128 mel bins only": spec.features.mel_bins not in (80, 128),
        "it would drop the last frame of a CTC model with causal subsampling": spec.head.kind
        == "ctc"
        and spec.encoder.causal_subsampling,
        "it does not stream": target.recipe.streaming,
    }


LAYOUT = Layout(
    graphs, sidecars, refusals, "vocab.txt", ".data", reads_shards=False, embeds_weights=True
)
