"""NeMo's own preprocessor, encoder and decoders, as the reference."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch

from asrport.contract.recipe import Recipe
from asrport.contract.source import EXTRA_TOKENS, Observation, SourceFacts
from asrport.contract.weights import Array
from asrport.errors import SourceError
from asrport.loaders.nemo.package import TRAINING_SECTIONS, Package
from asrport.loaders.observing import (
    Steps,
    frame_steps,
    is_markup,
    observation,
    recording,
    untimed_steps,
)
from asrport.loaders.prompts import language_prompts

# By (has a joint, has an auxiliary CTC head): the class for characters, and for SentencePiece.
_CLASSES = {
    (False, False): ("EncDecCTCModel", "EncDecCTCModelBPE"),
    (True, False): ("EncDecRNNTModel", "EncDecRNNTBPEModel"),
    (True, True): ("EncDecHybridRNNTCTCModel", "EncDecHybridRNNTCTCBPEModel"),
}


@contextmanager
def _quiet() -> Iterator[None]:
    previous, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(previous)


def _greedy(saved: dict[str, Any] | None) -> dict[str, Any]:
    """A `decoding` section as it was saved, but plainly greedy: no beam, no language model."""
    from nemo.collections.asr.parts.submodules.rnnt_greedy_decoding import (
        GreedyBatchedRNNTInferConfig,
    )

    saved = saved or {}
    limits = saved.get("greedy") or {}
    cap = limits.get("max_symbols") or limits.get("max_symbols_per_step")
    greedy = {
        "max_symbols": cap or GreedyBatchedRNNTInferConfig.max_symbols_per_step,
        "use_cuda_graph_decoder": False,
    }
    kept = {key: saved[key] for key in ("model_type", "durations") if key in saved}
    return kept | {"strategy": "greedy_batch", "greedy": greedy}


def _inference_config(package: Package, scratch: Path) -> dict[str, Any]:
    """The saved config without training's sections, pointed at our copies of its tokenizers."""
    config = {key: value for key, value in package.config().items() if key not in TRAINING_SECTIONS}
    config["decoding"] = _greedy(config.get("decoding")) if "joint" in config else None
    if "transf_decoder" in config:
        greedy = {"temperature": None, "n_samples": 1, "max_generation_delta": EXTRA_TOKENS}
        config["decoding"] = {"strategy": "greedy", "greedy": greedy}
        config["restore_timestamps_model"] = False
    if config.get("aux_ctc"):
        config["aux_ctc"]["decoding"] = None
    if tokenizer := config.get("tokenizer"):
        sections = tokenizer["langs"].values() if tokenizer["type"] == "agg" else [tokenizer]
        for index, section in enumerate(sections):
            # NeMo is never pointed at a path that the archive names.
            path, unused = scratch / f"tokenizer{index}.model", scratch / "vocab.txt"
            path.write_bytes(package.tokenizer(section))
            unused.touch()
            section.update(dir=str(scratch), model_path=str(path))
            section.update(vocab_path=str(unused), spe_tokenizer_vocab=str(unused))
    return config


def _class_name(config: dict[str, Any], state: dict[str, torch.Tensor]) -> str:
    parts = {name.partition(".")[0] for name in state}
    if "transf_decoder" in parts:
        return "EncDecMultiTaskModel"
    name = _CLASSES["joint" in parts, "ctc_decoder" in parts][bool(config.get("tokenizer"))]
    return f"{name}WithPrompt" if "prompt_kernel" in parts else name


class _NemoModel:
    """The model that NeMo builds from the saved config. The recipe only picks among its choices."""

    def __init__(
        self, package: Package, state: dict[str, torch.Tensor], recipe: Recipe, scratch: Path
    ) -> None:
        try:
            with _quiet():
                from nemo.collections.asr import models
                from omegaconf import OmegaConf

                config = _inference_config(package, scratch)
                model_class = getattr(models, _class_name(config, state))
                self.model = model_class(OmegaConf.create(config)).eval()
                self.model.load_state_dict(state)
                encoder, context = self.model.encoder, list(recipe.context or ())
                if len(context) == 3 or (context and len(encoder.att_context_size_all) > 1):
                    encoder.set_default_att_context_size(context)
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

    def _text(self, tokens: list[int]) -> str:
        tokenizer = getattr(self.model, "tokenizer", None)
        if tokenizer is None:
            pieces = self.model.decoding.decode_ids_to_tokens(tokens)
            return "".join(piece for piece in pieces if not is_markup(piece))
        pieces = tokenizer.ids_to_tokens(tokens)
        spoken = [
            token for token, piece in zip(tokens, pieces, strict=True) if not is_markup(piece)
        ]
        return str(tokenizer.ids_to_text(spoken))


class NemoReference(_NemoModel):
    """A model with a CTC head, a transducer, or both."""

    def __init__(
        self, package: Package, state: dict[str, torch.Tensor], recipe: Recipe, scratch: Path
    ) -> None:
        super().__init__(package, state, recipe, scratch)
        self.uses_joint = hasattr(self.model, "joint") and recipe.head != "ctc"
        self.streaming = recipe.streaming
        self.ctc = getattr(self.model, "ctc_decoder", self.model.decoder)
        decoding = self.model.decoding
        self.durations = list(decoding.durations or []) if self.uses_joint else []
        self.blank_id = int(
            decoding.decoding._blank_index
            if self.uses_joint
            else self.ctc.num_classes_with_blank - 1
        )

    def facts(self) -> SourceFacts:
        return SourceFacts(
            library="NeMo",
            sample_rate=self.model.preprocessor.featurizer.sample_rate,
            blank_id=self.blank_id,
            durations=self.durations,
            max_symbols=self.model.decoding.decoding.max_symbols if self.uses_joint else None,
            spellings=[*(self._text([token]) for token in range(self.blank_id)), ""],
            languages=self._languages(),
        )

    def _languages(self) -> dict[str, int]:
        if not hasattr(self.model, "prompt_kernel"):
            return {}
        return {str(name): n for name, n in self.model.cfg.model_defaults.prompt_dictionary.items()}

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
    def observe(self, features: Array, valid_frames: int, language: str | None) -> Observation:
        model = self.model
        with _quiet():
            frames = self._encode(torch.from_numpy(features).T[None], valid_frames)
            if language:  # as `conformer_stream_step` does, for each frame on its own
                model.set_inference_prompt(language)
                frames = model._apply_prompt_to_encoded(frames)
            if self.uses_joint:
                encoded = model.joint.project_encoder(frames[0].T)
                lengths = torch.tensor([frames.shape[2]])
                with recording(model.joint.joint_net) as calls:
                    best = model.decoding.rnnt_decoder_predictions_tensor(frames, lengths, True)[0]
                scores = torch.stack([call.flatten() for call in calls])
                steps = self._joint_steps(scores, best)
            else:
                encoded = scores = self.ctc(encoder_output=frames)[0]
                steps = frame_steps(scores.argmax(1).tolist(), self.blank_id)
        text = self._text(list(steps.emitted))
        return observation(encoded, scores, self.blank_id + 1, self.blank_id, steps, text)

    def _joint_steps(self, scores: torch.Tensor, hypothesis: Any) -> Steps:
        """NeMo's hypotheses leave out the blank steps, so they are read off its joint's scores."""
        tokens = scores[:, : self.blank_id + 1].argmax(1)
        durations = (tokens == self.blank_id).long()
        if self.durations:
            chosen = torch.tensor(self.durations)[scores[:, self.blank_id + 1 :].argmax(1)]
            durations = durations.maximum(chosen)
        frames = torch.as_tensor(hypothesis.timestamp).tolist()
        return Steps(tokens.tolist(), durations.tolist(), hypothesis.y_sequence.tolist(), frames)


class MultiTaskReference(_NemoModel):
    """Canary, with NeMo's own prompt formatter and greedy search."""

    def _prompt(self, language: str, punctuation: bool | None = None) -> list[int]:
        """With `punctuation`, to transcribe. Without, for whatever the saved defaults ask."""
        (turn,) = self.model.prompt.get_default_dialog_slots()
        saved = {key: value for key, value in turn["slots"].items() if value is not None}
        slots = {"decodercontext": "", "emotion": "<|emo:undefined|>", "pnc": "yes"}
        slots |= dict.fromkeys(("itn", "timestamp", "diarize"), "no") | saved
        if punctuation is not None:
            slots |= {"pnc": "yes" if punctuation else "no", "target_lang": language}
        elif saved.get("target_lang") in (None, saved.get("source_lang")):
            slots["target_lang"] = language
        slots["source_lang"] = language
        encoded = self.model.prompt.encode_dialog([{"role": "user", "slots": slots}])
        return list(encoded["context_ids"].tolist())

    def facts(self) -> SourceFacts:
        tokenizer, classes = self.model.tokenizer, self.model.cfg.head.num_classes
        tokens = list(range(tokenizer.vocab_size))
        return SourceFacts(
            library="NeMo",
            sample_rate=self.model.preprocessor.featurizer.sample_rate,
            blank_id=tokenizer.eos_id,
            durations=[],
            max_symbols=None,
            spellings=[self._text(tokens[token : token + 1]) for token in range(classes)],
            prompts=language_prompts(tokenizer.ids_to_tokens(tokens), self._prompt),
        )

    @torch.no_grad()
    def observe(self, features: Array, valid_frames: int, language: str | None) -> Observation:
        model, prompt = self.model, torch.tensor([self._prompt(str(language))])
        with _quiet(), recording(model.log_softmax.mlp.layer0) as calls:
            _, length, states, mask = model(
                processed_signal=torch.from_numpy(features).T[None],
                processed_signal_length=torch.tensor([valid_frames]),
            )
            states, mask = states[:, : int(length)], mask[:, : int(length)]
            best = model.decoding.decode_predictions_tensor(states, mask, prompt)[0]
        attentions = [layer.second_sub_layer for layer in model.transf_decoder.decoder.layers]
        encoded = [net(states[0]) for one in attentions for net in (one.key_net, one.value_net)]
        scores, emitted = torch.stack([call.flatten() for call in calls]), best.y_sequence.tolist()
        steps = untimed_steps(scores.argmax(1).tolist(), emitted)
        end, text = model.tokenizer.eos_id, self._text(emitted)
        return observation(torch.cat(encoded, 1), scores, scores.shape[1], end, steps, text)
