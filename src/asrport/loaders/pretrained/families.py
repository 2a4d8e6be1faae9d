"""The model types of transformers that can be exported, and its classes for each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers


@dataclass(frozen=True)
class Family:
    """`processor_class` is given for a streaming model, whose processor holds some settings."""

    head_kind: str
    model_class: str
    extractor_class: str = "ParakeetFeatureExtractor"
    processor_class: str | None = None

    @property
    def streams(self) -> bool:
        """Whether it is causal, attends in chunks, and takes its features without normalising."""
        return self.processor_class is not None

    def open_processor(self, folder: Path) -> Any:
        """A streaming model's processor; None for any other."""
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
        "rnnt", "NemotronAsrStreamingForRNNT", _STREAMING_EXTRACTOR, "NemotronAsrStreamingProcessor"
    ),
    "nemotron3_5_asr": Family(
        "rnnt", "Nemotron3_5AsrForRNNT", _STREAMING_EXTRACTOR, "Nemotron3_5AsrProcessor"
    ),
}
