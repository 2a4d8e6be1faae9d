"""transformers' own feature extractor and `generate()`, as the reference."""

import warnings
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
import transformers

from asrport.contract.model import HeadSpec, Vocabulary
from asrport.contract.source import Observation
from asrport.contract.weights import Array
from asrport.loaders.observing import ctc_emissions, observation, recording


class PretrainedReference:
    def __init__(
        self,
        folder: Path,
        config: Any,
        extractor: Any,
        tokenizer: Any,
        head: HeadSpec,
        vocabulary: Vocabulary,
    ) -> None:
        self.extractor, self.tokenizer = extractor, tokenizer
        self.head, self.vocabulary = head, vocabulary
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model_class = getattr(transformers, f"ParakeetFor{head.kind.upper()}")
        self.model = model_class.from_pretrained(folder, config=config, dtype=torch.float32).eval()

    def features(self, samples: Array) -> tuple[Array, int]:
        batch = self.extractor(samples, sampling_rate=self.extractor.sampling_rate)
        return batch["input_features"][0].numpy(), int(batch["attention_mask"].sum())

    @torch.no_grad()
    def observe(self, features: Array, valid_frames: int) -> Observation:
        head, model = self.head, self.model
        inputs = {
            "input_features": torch.from_numpy(features)[None],
            "attention_mask": torch.arange(len(features))[None] < valid_frames,
        }
        length = int(model._get_output_attention_mask(inputs["attention_mask"]).sum())
        if head.kind == "ctc":
            output = model.generate(**inputs, return_dict_in_generate=True)
            encoded = scores = output.logits[0, :length]
            tokens, durations = output.sequences[0, :length].tolist(), [1] * length
            emitted = ctc_emissions(tokens, head.blank_id)
        else:
            # Both settings are as in NVIDIA's generation_config.json, which a folder may lack.
            duration_ids = [*range(head.classes, head.classes + len(head.durations))]
            with (
                warnings.catch_warnings(action="ignore"),
                recording(model.encoder_projector) as frames,
                recording(model.joint) as steps,
            ):
                output = model.generate(
                    **inputs,
                    decoder_start_token_id=head.blank_id,
                    suppress_tokens=duration_ids or None,
                )
            encoded, scores = frames[0][0, :length], torch.stack([s.flatten() for s in steps])
            tokens, durations = output.sequences[0, 1:].tolist(), output.durations[0, 1:].tolist()
            starts = list(accumulate(durations, initial=0))
            spoken = [step for step, token in enumerate(tokens) if token != head.blank_id]
            emitted = [tokens[step] for step in spoken], [starts[step] for step in spoken]
        return observation(
            head,
            self.vocabulary,
            encoded,
            scores,
            (tokens, durations),
            emitted,
            self.tokenizer.decode,
        )
