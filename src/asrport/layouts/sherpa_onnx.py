"""sherpa-onnx's files. It binds tensors by position and reads its settings from metadata."""

import json

from asrport.contract.graph import F32, I32, GraphSpec, Port
from asrport.layouts import nemo_style
from asrport.layouts.layout import Files, Layout, Made, PromptRepair, Target


def _attention_graphs(target: Target, variant: str) -> tuple[GraphSpec, ...]:
    """Its Canary model, to which the whole cache is one layer's state."""
    head = target.spec.head
    encoded = target.encoded("enc_states")
    mask = Port("enc_mask", "encoded_mask", "bool", encoded.shape[:2])
    cache, next_cache = (("batch", axis, head.encoded_width) for axis in ("past", "all_tokens"))
    return (
        GraphSpec(
            "encoder",
            nemo_style.graph_path("encoder", variant),
            (target.features("x"), target.counts("x_len", "lengths")),
            (encoded, target.counts("enc_len", "encoded_lengths"), mask),
        ),
        GraphSpec(
            "token_decoder",
            nemo_style.graph_path("decoder", variant),
            (
                Port("decoder_input_ids", "token_and_position", I32, ("batch", 2)),
                Port("cache", "cache", F32, cache),
                encoded,
                mask,
            ),
            (
                Port("logits", "step_log_probs", F32, ("batch", 1, head.classes)),
                Port("next_cache", "next_cache", F32, next_cache),
            ),
        ),
    )


class SherpaOnnx(Layout):
    """An encoder, a decoder for any head but CTC, and for a transducer a joiner."""

    vocabulary_path = "tokens.txt"
    data_suffix = ".data"
    embeds_weights = True

    def graphs(self, target: Target, variant: str) -> tuple[GraphSpec, ...]:
        head = target.spec.head
        if target.head.scores_frames:
            return (nemo_style.encoder_graph(target, nemo_style.graph_path("model", variant)),)
        if head.text_decoder:
            return _attention_graphs(target, variant)
        column = ("batch", head.joint_width, 1)
        prediction = Port("decoder_outputs", "prediction", F32, column, transposed=True)
        return (
            nemo_style.encoder_graph(target, nemo_style.graph_path("encoder", variant)),
            GraphSpec(
                "decoder",
                nemo_style.graph_path("decoder", variant),
                nemo_style.decoder_inputs(target),
                (
                    prediction,
                    Port("prednet_lengths", "token_count", I32, ("batch",)),
                    *nemo_style.next_states(target),
                ),
            ),
            GraphSpec(
                "joiner",
                nemo_style.graph_path("joiner", variant),
                (Port("encoder_outputs", "frame", F32, column, transposed=True), prediction),
                (nemo_style.joint_output(target),),
            ),
        )

    def metadata(self, target: Target) -> dict[str, str]:
        spec, head = target.spec, target.spec.head
        values: dict[str, object] = {
            "model_type": "EncDecCTCModelBPE"
            if target.head.scores_frames
            else "EncDecRNNTBPEModel",
            "vocab_size": head.classes - 1,
            "subsampling_factor": spec.encoder.subsampling_factor,
            "normalize_type": "per_feature" if spec.features.normalize else "",
            "feat_dim": spec.features.mel_bins,
            # sherpa-onnx 1.x knows a TDT model only by "tdt" in this field, so no name may go here.
            "url": f"asrport:{head.kind}",
        }
        if head.lstm_layers:
            values |= {"pred_rnn_layers": head.lstm_layers, "pred_hidden": head.lstm_width}
            values["is_tdt"] = int(bool(head.durations))
        if head.text_decoder:
            values |= {"model_type": "EncDecMultiTaskModel", "vocab_size": head.classes}
            values |= {"num_decoder_layers": 1, "decoder_hidden_size": head.encoded_width}
        if streaming := target.streaming:
            values |= {
                "window_size": streaming.window_frames,
                "chunk_shift": streaming.shift_frames,
            }
            for name, cache in zip(("channel", "time"), target.caches()[:2], strict=True):
                values |= {f"cache_last_{name}_dim{axis}": cache.shape[axis] for axis in (1, 2, 3)}
        if chunk := spec.encoder.buffered_chunk:
            values["streaming_model_type"] = "nemo_parakeet_unified_streaming"
            left, right = spec.encoder.context
            for part, frames in {"left": left, "chunk": chunk, "right": right}.items():
                values[f"{part}_encoder_frames"] = frames
                values[f"{part}_feature_frames"] = frames * spec.encoder.subsampling_factor
        if prompt := spec.prompt:
            values["prompt_dictionary"] = json.dumps(prompt.languages)
            values["auto_prompt_id"] = prompt.languages[prompt.default]
        return {key: str(value) for key, value in values.items()}

    def sidecars(self, target: Target, made: Made) -> Files:
        files, vocabulary = {"tokens.txt": nemo_style.token_list(target)}, target.vocabulary
        if vocabulary.scores:
            scored = zip(vocabulary.pieces[:-1], vocabulary.scores, strict=True)
            files["bpe.vocab"] = "".join(f"{piece}\t{score}\n" for piece, score in scored).encode()
        return files

    def prompt_repair(self, target: Target) -> PromptRepair | None:
        return nemo_style.prompt_repair(target, sends_space=False)

    def refusals(self, target: Target) -> dict[str, bool]:
        is_buffered = bool(target.spec.encoder.buffered_chunk)
        is_online = target.recipe.streaming or is_buffered
        streams_durations = is_online and bool(target.spec.head.durations)
        return nemo_style.shared_refusals(target) | {
            "it ignores durations online; a hybrid can use --head ctc": streams_durations,
            "it has buffered streaming for an RNNT only": is_buffered and target.head.scores_frames,
        }
