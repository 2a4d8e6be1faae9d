"""transformers' own feature extractor and `generate()`, as the reference."""

import warnings
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from asrport.contract.source import Observation, SourceFacts
from asrport.contract.weights import Array
from asrport.loaders.observing import Steps, frame_steps, is_markup, observation, recording

_MODEL_CLASSES = {
    "parakeet_ctc": "ParakeetForCTC",
    "parakeet_rnnt": "ParakeetForRNNT",
    "parakeet_tdt": "ParakeetForTDT",
}


class PretrainedReference:
    """Whatever transformers itself makes of a folder."""

    def __init__(self, folder: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        config: Any = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        model_class = getattr(transformers, _MODEL_CLASSES[config.model_type])
        self.model = model_class.from_pretrained(folder, config=config, dtype=torch.float32).eval()
        self.extractor: Any = transformers.ParakeetFeatureExtractor.from_pretrained(folder)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.has_joint, self.classes = hasattr(self.model, "joint"), int(config.vocab_size)
        self.blank_id = int(config.blank_token_id if self.has_joint else config.pad_token_id)
        self.durations = list(getattr(config, "durations", []))

    def _text(self, tokens: list[int]) -> str:
        spoken = [t for t in tokens if not is_markup(self.tokenizer.id_to_token(t) or "")]
        return str(self.tokenizer.decode(spoken, skip_special_tokens=True))

    def facts(self) -> SourceFacts:
        return SourceFacts(
            library="transformers",
            sample_rate=self.extractor.sampling_rate,
            blank_id=self.blank_id,
            durations=self.durations,
            max_symbols=self.model.config.max_symbols_per_step if self.has_joint else None,
            spellings=[self._text([token]) for token in range(self.classes)],
        )

    def features(self, samples: Array) -> tuple[Array, int]:
        batch = self.extractor(samples, sampling_rate=self.extractor.sampling_rate)
        return batch["input_features"][0].numpy(), int(batch["attention_mask"].sum())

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
        return frames[0][0], torch.stack([call.flatten() for call in calls]), steps

    @torch.no_grad()
    def observe(self, features: Array, valid_frames: int) -> Observation:
        inputs = {
            "input_features": torch.from_numpy(features)[None],
            "attention_mask": torch.arange(len(features))[None] < valid_frames,
        }
        length = int(self.model._get_output_attention_mask(inputs["attention_mask"]).sum())
        if self.has_joint:
            encoded, scores, steps = self._generate(inputs)
        else:
            output = self.model.generate(**inputs, return_dict_in_generate=True)
            encoded = scores = output.logits[0, :length]
            steps = frame_steps(output.sequences[0, :length].tolist(), self.blank_id)
        text = self._text(list(steps.emitted))
        return observation(encoded[:length], scores, self.classes, self.blank_id, steps, text)
