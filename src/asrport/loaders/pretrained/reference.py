"""transformers' own feature extractor and `generate()`, as the reference."""

import warnings
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor

from asrport.contract.recipe import Recipe
from asrport.contract.source import EXTRA_TOKENS, Observation, SourceFacts
from asrport.contract.weights import Array
from asrport.loaders.observing import (
    Steps,
    frame_steps,
    is_markup,
    observation,
    recording,
    untimed_steps,
)
from asrport.loaders.pretrained.families import FAMILIES
from asrport.loaders.pretrained.text_decoder import processor_prompt
from asrport.loaders.prompts import language_prompts


class _PretrainedModel:
    """Whatever transformers itself makes of a folder."""

    def __init__(self, folder: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        config: Any = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        family = FAMILIES[config.model_type]
        model_class = getattr(transformers, family.model_class)
        self.model = model_class.from_pretrained(folder, config=config, dtype=torch.float32).eval()
        self.extractor = getattr(transformers, family.extractor_class).from_pretrained(folder)
        self.processor = family.open_processor(folder)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def _text(self, tokens: list[int]) -> str:
        spoken = [t for t in tokens if not is_markup(self.tokenizer.id_to_token(t) or "")]
        return str(self.tokenizer.decode(spoken, skip_special_tokens=True))

    def features(self, samples: Array) -> tuple[Array, int]:
        batch = self.extractor(
            samples, sampling_rate=self.extractor.sampling_rate, return_tensors="pt"
        )
        return batch["input_features"][0].numpy(), int(batch["attention_mask"].sum())


class PretrainedReference(_PretrainedModel):
    """A model with a CTC head or a transducer."""

    def __init__(self, folder: Path, recipe: Recipe) -> None:
        super().__init__(folder)
        config, self.streaming = self.model.config, recipe.streaming
        if self.processor and recipe.context:
            self.processor.set_num_lookahead_tokens(recipe.context[1])
        self.has_joint, self.classes = hasattr(self.model, "joint"), int(config.vocab_size)
        self.blank_id = int(config.blank_token_id if self.has_joint else config.pad_token_id)
        self.durations = list(getattr(config, "durations", []))

    def facts(self) -> SourceFacts:
        return SourceFacts(
            library="transformers",
            sample_rate=self.extractor.sampling_rate,
            blank_id=self.blank_id,
            durations=self.durations,
            max_symbols=self.model.config.max_symbols_per_step if self.has_joint else None,
            spellings=[self._text([token]) for token in range(self.classes)],
            languages=dict(getattr(self.processor, "prompt_dictionary", {})),
        )

    def _generate(self, inputs: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor, Steps]:
        """A transducer's encoder frames, the scores of each step, and the steps."""
        model = self.model
        # Both settings are as in NVIDIA's generation_config.json, which a folder may lack.
        duration_ids = [*range(self.classes, self.classes + len(self.durations))]
        with (
            warnings.catch_warnings(action="ignore"),
            recording(model.encoder_projector) as frames,
            recording(model.joint) as calls,
        ):
            output = model.generate(
                **inputs, decoder_start_token_id=self.blank_id, suppress_tokens=duration_ids or None
            )
        tokens, durations = output.sequences[0, 1:].tolist(), output.durations[0, 1:].tolist()
        starts = list(accumulate(durations, initial=0))
        spoken = [step for step, token in enumerate(tokens) if token != self.blank_id]
        steps = Steps(tokens, durations, [tokens[s] for s in spoken], [starts[s] for s in spoken])
        # A stream calls the joint once more, before its first step.
        scores = torch.stack([call.flatten() for call in calls[-len(tokens) :]])
        return torch.cat(frames, 1)[0], scores, steps

    def _stream_inputs(self, inputs: dict[str, Any], valid_frames: int) -> dict[str, Any]:
        """A streaming model's inputs: its own chunks, if the clip ends with one, else the whole."""
        processor = self.processor
        first = processor.num_mel_frames_first_audio_chunk
        later = processor.num_mel_frames_per_audio_chunk
        if self.streaming and valid_frames >= first and (valid_frames - first) % later == 0:
            edges = [*range(first, valid_frames, later)]
            chunks = inputs["input_features"][:, :valid_frames].tensor_split(edges, 1)
            inputs = {"input_features": (chunk for chunk in chunks)}  # it must be a generator
        return inputs | {"num_lookahead_tokens": processor.default_num_lookahead_tokens}

    @torch.no_grad()
    def observe(self, features: Array, valid_frames: int, language: str | None) -> Observation:
        inputs: dict[str, Any] = {
            "input_features": torch.from_numpy(features)[None],
            "attention_mask": torch.arange(len(features))[None] < valid_frames,
        }
        length = int(self.model._get_output_attention_mask(inputs["attention_mask"]).sum())
        if self.processor:
            inputs = self._stream_inputs(inputs, valid_frames)
        if language:
            inputs["prompt_ids"] = torch.tensor([self.processor.prompt_dictionary[language]])
        if self.has_joint:
            encoded, scores, steps = self._generate(inputs)
        else:
            output = self.model.generate(**inputs, return_dict_in_generate=True)
            encoded = scores = output.logits[0, :length]
            steps = frame_steps(output.sequences[0, :length].tolist(), self.blank_id)
        text = self._text(list(steps.emitted))
        return observation(encoded[:length], scores, self.classes, self.blank_id, steps, text)


class TextReference(_PretrainedModel):
    """A model with an attention decoder, given its processor's own prompt."""

    def __init__(self, folder: Path, recipe: Recipe) -> None:
        super().__init__(folder)
        # Cohere's extractor adds faint noise, which says nothing of the audio.
        self.extractor.dither = 0
        self.end_id = int(np.ravel(self.model.generation_config.eos_token_id)[0])
        self._openings: dict[int, list[int]] = {}

    def _prompt(self, language: str, punctuation: bool) -> list[int]:
        """The processor's prompt, after whatever `generate()` is seen to put before it."""
        first, *rest = processor_prompt(self.processor, language, punctuation)
        if first not in self._openings:
            silence = torch.zeros(1, 16, self.extractor.feature_size)
            sequence = self._generate(silence, torch.ones(1, 16, dtype=torch.bool), [first], 1)
            self._openings[first] = sequence[:-1]
        return [*self._openings[first], *rest]

    def _generate(self, features: Tensor, mask: Tensor, prompt: list[int], most: int) -> list[int]:
        """The whole prompt, and at most that many more tokens."""
        with warnings.catch_warnings(action="ignore"):
            sequences = self.model.generate(
                input_features=features,
                attention_mask=mask,
                decoder_input_ids=torch.tensor([prompt]),
                max_new_tokens=most,
                do_sample=False,
                num_beams=1,
            )
        return list(sequences[0].tolist())

    def facts(self) -> SourceFacts:
        return SourceFacts(
            library="transformers",
            sample_rate=self.extractor.sampling_rate,
            blank_id=self.end_id,
            durations=[],
            max_symbols=None,
            spellings=[self._text([token]) for token in range(self.model.config.vocab_size)],
            prompts=language_prompts(self.tokenizer.get_vocab(), self._prompt),
        )

    @torch.no_grad()
    def observe(self, features: Array, valid_frames: int, language: str | None) -> Observation:
        model, decoder = self.model, self.model.model.decoder
        mask = torch.arange(len(features))[None] < valid_frames
        length = int(model.model.encoder._get_output_attention_mask(mask).sum())
        limit = min(decoder.config.max_position_embeddings, length + EXTRA_TOKENS)
        prompt = processor_prompt(self.processor, str(language), True)
        most = limit - len(self._prompt(str(language), True))
        with ExitStack() as stack:
            projected = [
                stack.enter_context(recording(projection))
                for layer in decoder.layers
                for projection in (layer.encoder_attn.k_proj, layer.encoder_attn.v_proj)
            ]
            calls = stack.enter_context(recording(model.proj_out))
            sequence = self._generate(torch.as_tensor(features)[None], mask, prompt, most)
        tokens = sequence[-len(calls) :]
        emitted = [token for token in tokens if token != self.end_id]
        encoded = torch.cat([outputs[0][0, :length] for outputs in projected], 1)
        scores, steps = torch.stack([call[0, -1] for call in calls]), untimed_steps(tokens, emitted)
        return observation(
            encoded, scores, scores.shape[1], self.end_id, steps, self._text(emitted)
        )
