"""The model types of transformers that can be exported, its classes for each, and its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

WEIGHTS, WEIGHT_INDEX = "model.safetensors", "model.safetensors.index.json"
PROCESSOR_FILES = (
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)


@dataclass(frozen=True)
class Family:
    """`processor_class` is given where the processor holds some settings."""

    head_kind: str
    model_class: str
    extractor_class: str = "ParakeetFeatureExtractor"
    processor_class: str | None = None
    # Whether it is causal, attends in chunks, and takes its features without normalising.
    streams: bool = False

    def open_processor(self, folder: Path) -> Any:
        """Its processor, if that holds settings."""
        import transformers

        if self.processor_class is None:
            return None
        kind = getattr(transformers, self.processor_class)
        return kind.from_pretrained(folder, trust_remote_code=False)


_STREAMING_EXTRACTOR = "NemotronAsrStreamingFeatureExtractor"
FAMILIES = {
    "parakeet_ctc": Family("ctc", "ParakeetForCTC"),
    "parakeet_rnnt": Family("rnnt", "ParakeetForRNNT"),
    "parakeet_tdt": Family("tdt", "ParakeetForTDT"),
    "nemotron_asr_streaming": Family(
        "rnnt",
        "NemotronAsrStreamingForRNNT",
        _STREAMING_EXTRACTOR,
        "NemotronAsrStreamingProcessor",
        streams=True,
    ),
    "nemotron3_5_asr": Family(
        "rnnt",
        "Nemotron3_5AsrForRNNT",
        _STREAMING_EXTRACTOR,
        "Nemotron3_5AsrProcessor",
        streams=True,
    ),
    "canary": Family("aed", "CanaryForConditionalGeneration", processor_class="CanaryProcessor"),
    "cohere_asr": Family(
        "aed",
        "CohereAsrForConditionalGeneration",
        "CohereAsrFeatureExtractor",
        "CohereAsrProcessor",
    ),
}
