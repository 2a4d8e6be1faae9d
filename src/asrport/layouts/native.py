"""transformers' conventions: the Bark card's files for transducers, `onnx/model.onnx` for CTC."""

import json
from typing import Any

from asrport.contract.graph import I64, GraphSpec, Port
from asrport.layouts.fixed_ctc import FixedCtc
from asrport.layouts.layout import (
    METASPACE,
    Files,
    Layout,
    Made,
    Target,
    added_token,
    front_end_graph,
    json_bytes,
    tokens_json,
)

SUFFIXES = {"fp32": "", "q8": "_quantized"}


def _extractor_config(target: Target) -> dict[str, Any]:
    features = target.spec.features
    return {
        "feature_extractor_type": "ParakeetFeatureExtractor",
        "feature_size": features.mel_bins,
        "hop_length": features.hop_samples,
        "n_fft": features.fft_samples,
        "padding_side": "right",
        "padding_value": 0.0,
        "preemphasis": features.preemphasis,
        "return_attention_mask": True,
        "sampling_rate": features.sample_rate,
        "win_length": features.window_samples,
    }


def _preprocessor_config(target: Target) -> dict[str, Any]:
    features = target.spec.features
    return _extractor_config(target) | {
        "dither": 0.0,
        "leading_silence_seconds": features.leading_silence_seconds,
        "window": "hann",
        "window_periodic": False,
        "center": True,
        "pad_mode": features.pad_mode,
        "power": 2.0,
        "mel_scale": "slaney",
        "mel_norm": "slaney",
        "mel_fmin": features.mel_min_hz,
        "mel_fmax": features.mel_max_hz,
        "log": "natural",
        "log_zero_guard_type": "add",
        "log_zero_guard_value": features.log_guard,
        "normalize": "per_feature" if features.normalize else "NA",
        "normalize_over": "valid_frames",
        "normalize_variance": "unbiased",
        "normalize_epsilon": features.normalize_epsilon,
        "padded_frames_value": 0.0,
    }


def _model_config(target: Target) -> dict[str, Any]:
    encoder, head = target.spec.encoder, target.spec.head
    config: dict[str, Any] = {
        "model_type": f"parakeet_{head.kind}",
        "architectures": [f"ParakeetFor{head.kind.upper()}"],
        "vocab_size": head.classes,
        "pad_token_id": head.blank_id,
        "encoder_config": {
            "model_type": "parakeet_encoder",
            "hidden_size": encoder.width,
            "num_hidden_layers": encoder.layers,
            "num_attention_heads": encoder.heads,
            "num_mel_bins": target.spec.features.mel_bins,
            "subsampling_factor": encoder.subsampling_factor,
        },
    }
    if head.lstm_layers:
        config |= {
            "blank_token_id": head.blank_id,
            "decoder_hidden_size": head.lstm_width,
            "num_decoder_layers": head.lstm_layers,
            "max_symbols_per_step": head.max_symbols,
        }
    return config | ({"durations": head.durations} if head.durations else {})


def _tokenizer(target: Target) -> dict[str, Any]:
    """Decodes only. Pieces that several languages share are listed again as added tokens."""
    vocabulary = target.vocabulary
    first_ids: dict[str, int] = {}
    for index, piece in enumerate(vocabulary.pieces):
        first_ids.setdefault(piece, index)
    added = [
        added_token(vocabulary, index)
        for index, piece in enumerate(vocabulary.pieces)
        if index in vocabulary.special_ids or first_ids[piece] != index
    ]
    decoders = [{"type": "ByteFallback"}, METASPACE]
    return {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": None,
        "pre_tokenizer": METASPACE,
        "post_processor": None,
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"type": "BPE", "vocab": first_ids, "merges": []},
    }


class Native(Layout):
    """For onnxruntime itself, and for any head."""

    vocabulary_path = "tokens.json"
    data_suffix = "_data"
    reads_shards = True
    is_native = True

    def graphs(self, target: Target, variant: str) -> tuple[GraphSpec, ...]:
        suffix = SUFFIXES.get(variant, f"_{variant}")
        mask = Port("attention_mask", "mask", I64, (target.batch, target.frames))
        inputs = (target.features("input_features"), mask, *target.caches(), *target.prompts())
        rest = (target.counts("encoder_lengths", "encoded_lengths"), *target.caches("next_"))
        if (decoder_ports := target.head.decoder_ports()) is None:
            logits = target.encoded(
                "logits", "log_probs" if target.spec.head.log_probs else "encoded"
            )
            return (GraphSpec("encoder", f"onnx/model{suffix}.onnx", inputs, (logits, *rest)),)
        encoded, role = target.encoded("encoder_outputs"), target.head.decoder_role
        return (
            GraphSpec("encoder", f"onnx/encoder_model{suffix}.onnx", inputs, (encoded, *rest)),
            GraphSpec(role, f"onnx/{role}_model{suffix}.onnx", *decoder_ports),
        )

    def sidecars(self, target: Target, made: Made) -> Files:
        """The source's own transformers files where it has them, else ones like them."""
        head = target.spec.head
        blank = target.vocabulary.pieces[head.blank_id]
        processor = {"processor_class": "ParakeetProcessor"}
        derived: dict[str, Any] = {
            "config.json": _model_config(target),
            "processor_config.json": processor | {"feature_extractor": _extractor_config(target)},
            "tokenizer.json": _tokenizer(target),
            "tokenizer_config.json": {"tokenizer_class": "ParakeetTokenizer", "pad_token": blank},
        }
        if head.text_decoder:  # no Parakeet class could load it
            derived = {"tokenizer.json": derived["tokenizer.json"]}
        elif not target.head.scores_frames:
            derived["generation_config.json"] = {"decoder_start_token_id": head.blank_id}
        files = {name: json_bytes(value) for name, value in derived.items()} | target.configs
        if target.head.scores_frames:
            chunks = {path.removeprefix("onnx/"): count for path, count in made.data_files.items()}
            extra = {"transformers.js_config": {"use_external_data_format": chunks}}
            files["config.json"] = json_bytes(json.loads(files["config.json"]) | extra)
        return files | {
            "preprocessor_config.json": json_bytes(_preprocessor_config(target)),
            "tokens.json": tokens_json(target),
        }

    def preprocessor(self, target: Target) -> GraphSpec | None:
        features, mask = self.graphs(target, "fp32")[0].inputs[:2]
        return front_end_graph(target, "onnx/preprocessor.onnx", features, mask)

    def suited_to(self, target: Target) -> Layout:
        return FixedCtc() if target.recipe.fixed_frames and target.head.scores_frames else self
