"""onnxruntime-genai's `nemotron_speech` model."""

from typing import Any

from asrport.contract.graph import F32, I64, GraphSpec, Port
from asrport.heads.transducer import Transducer
from asrport.layouts import nemo_style
from asrport.layouts.cache_aware import CacheAwareLayout, cache_ports, hidden_size
from asrport.layouts.layout import METASPACE, Files, Target, added_token, json_bytes

# Where a key of its config is not the name of the port.
_KEYS = {"lstm_hidden_state_next": "lstm_hidden_state", "lstm_cell_state_next": "lstm_cell_state"}


def _block(graph: GraphSpec) -> dict[str, Any]:
    inputs, outputs = (
        {_KEYS.get(port.name, port.name): port.name for port in ports}
        for ports in (graph.inputs, graph.outputs)
    )
    return {"filename": graph.path.rpartition("/")[2], "inputs": inputs, "outputs": outputs}


def _tokenizer(target: Target) -> dict[str, Any]:
    vocabulary = target.vocabulary
    return {
        "version": "1.0",
        "added_tokens": [added_token(vocabulary, index) for index in vocabulary.special_ids],
        "pre_tokenizer": METASPACE,
        "decoder": METASPACE,
        "model": {
            "type": "Unigram",
            "unk_id": vocabulary.unknown_id or 0,
            "vocab": [[piece, -float(index)] for index, piece in enumerate(vocabulary.pieces)],
        },
    }


class Genai(CacheAwareLayout):
    """An encoder, a decoder and a joiner, whose ports `genai_config.json` names."""

    library_name = "onnxruntime-genai"

    def graphs(self, target: Target, variant: str) -> tuple[GraphSpec, ...]:
        head, leading = Transducer(target.spec.head), (1, target.spec.encoder.layers)
        width, frames = head.spec.joint_width, target.encoded_frames
        return (
            GraphSpec(
                "encoder",
                f"{variant}/encoder.onnx",
                (
                    target.features("audio_features"),
                    target.counts("input_lengths", "lengths"),
                    *cache_ports(target, leading, is_next=False),
                    *target.prompts("lang_id"),
                ),
                (
                    Port("encoder_outputs", "wide_encoded", F32, (1, frames, hidden_size(target))),
                    target.counts("output_lengths", "encoded_lengths"),
                    *cache_ports(target, leading, is_next=True),
                ),
            ),
            GraphSpec(
                "decoder",
                f"{variant}/decoder.onnx",
                (
                    Port("targets", "token", I64, ("batch", 1)),
                    *head.state_ports(*_KEYS.values()),
                ),
                (
                    Port("outputs", "prediction", F32, ("batch", width, 1), transposed=True),
                    *head.state_ports("lstm_hidden_state_next", "lstm_cell_state_next", "next_"),
                ),
            ),
            GraphSpec(
                "joiner",
                f"{variant}/joint.onnx",
                (
                    Port("encoder_outputs", "wide_frame", F32, ("batch", 1, "width")),
                    Port("decoder_outputs", "prediction", F32, ("batch", 1, width)),
                ),
                (nemo_style.joint_output(target, "logits"),),
            ),
        )

    def variant_files(self, target: Target) -> Files:
        features, encoder, head = target.spec.features, target.spec.encoder, target.spec.head
        stream = target.streaming
        assert stream
        blocks = {graph.role: _block(graph) for graph in self.graphs(target, "fp32")}
        blocks["encoder"] |= {
            "hidden_size": hidden_size(target),
            "num_hidden_layers": encoder.layers,
        }
        blocks["decoder"] |= {"hidden_size": head.lstm_width, "num_hidden_layers": head.lstm_layers}
        model = {
            "type": "nemotron_speech",
            "vocab_size": head.classes,
            "blank_id": head.blank_id,
            "max_symbols_per_step": head.max_symbols,
            "sample_rate": features.sample_rate,
            "num_mels": features.mel_bins,
            "fft_size": features.fft_samples,
            "hop_length": features.hop_samples,
            "win_length": features.window_samples,
            "preemph": features.preemphasis,
            "log_eps": features.log_guard,
            "subsampling_factor": encoder.subsampling_factor,
            "left_context": encoder.context[0],
            "conv_context": encoder.conv_left // 2,
            "pre_encode_cache_size": stream.window_frames - stream.shift_frames,
            "chunk_samples": stream.shift_frames * features.hop_samples,
        }
        return {
            "genai_config.json": json_bytes({"model": model | blocks}),
            "tokenizer.json": json_bytes(_tokenizer(target), indent=None),
            "tokenizer_config.json": json_bytes({"tokenizer_class": "T5Tokenizer"}),
        }
