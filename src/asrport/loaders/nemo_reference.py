"""NeMo's own preprocessor, encoder and decoders, as the reference."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from typing import Any

import torch

from asrport.contract.model import ModelSpec, Vocabulary
from asrport.contract.source import Observation
from asrport.contract.weights import Array
from asrport.errors import SourceError
from asrport.loaders.nemo_config import HARMLESS, TRAINING_SECTIONS
from asrport.loaders.observing import ctc_emissions, observation, recording

# By (has a joint, has an auxiliary CTC head): the class for characters, and for SentencePiece.
_CLASSES = {
    (False, False): ("EncDecCTCModel", "EncDecCTCModelBPE"),
    (True, False): ("EncDecRNNTModel", "EncDecRNNTBPEModel"),
    (True, True): ("EncDecHybridRNNTCTCModel", "EncDecHybridRNNTCTCBPEModel"),
}


def require_nemo() -> None:
    if find_spec("nemo") is None:
        raise SourceError(
            "A .nemo source is validated against NeMo, which is not installed. Install the `nemo` "
            "extra (pip install -c constraints.txt '.[nemo]'), or pass --no-validate."
        )


@contextmanager
def _quiet() -> Iterator[None]:
    previous, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(previous)


def _inference_config(config: dict[str, Any], spec: ModelSpec) -> dict[str, Any]:
    """Without training's settings, and with plain greedy decoding whatever was saved."""
    config = {key: value for key, value in config.items() if key not in TRAINING_SECTIONS}
    for name, keys in HARMLESS.items():
        config[name] = {k: v for k, v in config[name].items() if k not in keys.split()}
    config["preprocessor"] = {"normalize": "per_feature", **config["preprocessor"], "pad_to": 0}
    greedy = {"strategy": "greedy_batch"}
    saved = config.get("decoding") or {}
    config["decoding"] = greedy | {k: saved[k] for k in ("model_type", "durations") if k in saved}
    if "joint" in config:
        cap = {"max_symbols": spec.head.max_symbols, "use_cuda_graph_decoder": False}
        config["decoding"]["greedy"] = cap
    if "aux_ctc" in config:
        config["aux_ctc"] = config["aux_ctc"] | {"decoding": greedy}
    return config


class NemoReference:
    def __init__(
        self,
        config: dict[str, Any],
        state: dict[str, torch.Tensor],
        spec: ModelSpec,
        vocabulary: Vocabulary,
        streaming: bool,
    ) -> None:
        self.head, self.vocabulary, self.streaming = spec.head, vocabulary, streaming
        name = _CLASSES["joint" in config, "aux_ctc" in config][bool(config.get("tokenizer"))]
        try:
            with _quiet():
                from nemo.collections.asr import models
                from omegaconf import OmegaConf

                self.model = getattr(models, name)(
                    OmegaConf.create(_inference_config(config, spec))
                )
                self.model.load_state_dict(state)
                self.model.eval().encoder.set_default_att_context_size(list(spec.encoder.context))
        except Exception as error:  # NeMo's constructors raise many kinds
            raise SourceError(
                f"NeMo cannot build this model ({type(error).__name__}: {error}), so there is "
                "nothing to validate against. --no-validate exports it unchecked."
            ) from None

    def features(self, samples: Array) -> tuple[Array, int]:
        features, lengths = self.model.preprocessor(
            input_signal=torch.from_numpy(samples)[None], length=torch.tensor([len(samples)])
        )
        return features[0].T.contiguous().numpy(), int(lengths)

    def _encode(self, signal: torch.Tensor, valid_frames: int) -> torch.Tensor:
        """The valid frames, [1, width, frames]; for a streaming export, by NeMo's own chunks."""
        encoder, length = self.model.encoder, torch.tensor([valid_frames])
        if not self.streaming:
            frames, length = encoder(audio_signal=signal, length=length)
            return torch.as_tensor(frames[:, :, : int(length)])
        from nemo.collections.asr.parts.utils.streaming_utils import CacheAwareStreamingAudioBuffer

        # Padded, since NeMo's buffer drops a short last chunk.
        settings, buffer = encoder.streaming_cfg, CacheAwareStreamingAudioBuffer(self.model)
        buffer.append_processed_signal(torch.nn.functional.pad(signal, (0, settings.shift_size[1])))
        buffer.streams_length, caches, chunks = length, encoder.get_initial_cache_state(), []
        for step, (chunk, chunk_length) in enumerate(buffer):
            dropped = settings.drop_extra_pre_encoded if step else 0
            frames, count, *caches = encoder.cache_aware_stream_step(
                chunk, chunk_length, *caches, keep_all_outputs=False, drop_extra_pre_encoded=dropped
            )
            chunks.append(frames[:, :, : int(count)])
        return torch.cat(chunks, 2)

    @torch.no_grad()
    def observe(self, features: Array, valid_frames: int) -> Observation:
        head, model = self.head, self.model
        with _quiet():
            frames = self._encode(torch.from_numpy(features).T[None], valid_frames)
            lengths = torch.tensor([frames.shape[2]])
            if head.kind == "ctc":
                decoder = getattr(model, "ctc_decoder", model.decoder)
                encoded = scores = decoder(encoder_output=frames)[0]
                tokens = scores.argmax(1).tolist()
                steps, emitted = (tokens, [1] * len(tokens)), ctc_emissions(tokens, head.blank_id)
            else:
                encoded = model.joint.project_encoder(frames[0].T)
                with recording(model.joint.joint_net) as calls:
                    best = model.decoding.rnnt_decoder_predictions_tensor(frames, lengths, True)[0]
                scores = torch.stack([call.flatten() for call in calls])
                steps = self._steps(scores)
                emitted = best.y_sequence.tolist(), torch.as_tensor(best.timestamp).tolist()
        return observation(head, self.vocabulary, encoded, scores, steps, emitted, self._decode)

    def _steps(self, scores: torch.Tensor) -> tuple[list[int], list[int]]:
        """NeMo's hypotheses leave out the blank steps, so they are read off its joint's scores."""
        head = self.head
        tokens = scores[:, : head.classes].argmax(1)
        durations = (tokens == head.blank_id).long()
        if head.durations:
            chosen = torch.tensor(head.durations)[scores[:, head.classes :].argmax(1)]
            durations = durations.maximum(chosen)
        return tokens.tolist(), durations.tolist()

    def _decode(self, tokens: list[int]) -> str:
        if hasattr(self.model, "tokenizer"):
            return str(self.model.tokenizer.ids_to_text(tokens))
        return "".join(self.model.decoding.decode_ids_to_tokens(tokens))
