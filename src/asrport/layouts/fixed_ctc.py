"""The FA32M card's files: the native layout of every fixed-frame CTC export."""

from asrport.contract.graph import GraphSpec
from asrport.layouts.layout import (
    Files,
    Layout,
    Made,
    Target,
    front_end_graph,
    json_bytes,
    tokens_json,
)


class FixedCtc(Layout):
    """One graph at the top of the bundle, with sidecars that describe the front end."""

    vocabulary_path = "tokens.json"
    data_suffix = ".data"
    reads_shards = True

    def graphs(self, target: Target, variant: str) -> tuple[GraphSpec, ...]:
        recipe = target.recipe
        return (
            GraphSpec(
                "encoder",
                f"{recipe.graph_prefix}_ctc_fixed{recipe.fixed_frames}_len_{variant}_full_io.onnx",
                (
                    target.features("processed_signal", transposed=True),
                    target.counts("processed_signal_length", "lengths"),
                ),
                (
                    target.encoded("logits", "log_probs"),
                    target.counts("encoded_lengths", "encoded_lengths"),
                ),
            ),
        )

    def sidecars(self, target: Target, made: Made) -> Files:
        features = target.spec.features
        filters_name = "mel_filters_slaney_{}x{}.json".format(*made.mel_filters.shape)
        preprocessor = {
            "schema": "visualears-preprocessor-v2-nemo-fbank",
            "sample_rate": features.sample_rate,
            "n_fft": features.fft_samples,
            "win_length": features.window_samples,
            "hop_length": features.hop_samples,
            "n_mels": features.mel_bins,
            "window": "hann_periodic_false",
            "center": True,
            "center_pad": features.fft_samples // 2,
            "pad_mode": features.pad_mode,
            "preemphasis": features.preemphasis,
            "mel_filters_file": filters_name,
            "spectrum": "magnitude_power_2_no_fft_normalization",
            "log": "natural",
            "log_zero_guard_type": "add",
            "log_zero_guard_value": features.log_guard,
            "normalize": "per_feature" if features.normalize else "NA",
            "normalize_variance": "unbiased",
            "normalize_epsilon": features.normalize_epsilon,
            "leading_silence_seconds": features.leading_silence_seconds,
            "valid_frames": "floor(samples / hop_length)",
            "fixed_frames": target.recipe.fixed_frames,
            "pad_value": 0,
            "blank_id": target.spec.head.blank_id,
        }
        return {
            "tokens.json": tokens_json(target),
            "preprocessor.json": json_bytes(preprocessor),
            filters_name: json_bytes(made.mel_filters.tolist(), indent=None),
        }

    def preprocessor(self, target: Target) -> GraphSpec:
        features, lengths = self.graphs(target, "fp32")[0].inputs
        return front_end_graph(target, "export/preprocessor.onnx", features, lengths)
