"""What validation found."""

from asrport.contract.recipe import Settings

SOURCE_KEY = "pytorch"


class Decoding(Settings):
    """`tokens` and `durations` list every step, blanks included."""

    text: str
    tokens: list[int]
    durations: list[int]


class Comparison(Decoding):
    """A variant against the source, on one clip and on the source's features.

    `exact` allows a step where the source's two best scores tie. `audio_text` is the text from
    the bundle's own front end, where that was run. `seconds` is the time that it all took.
    """

    exact: bool
    same_tokens: bool
    equal_steps: int
    snr_db: float
    seconds: float
    audio_text: str | None


class ClipResult(Settings):
    name: str
    script: str | None
    language: str | None
    seconds: float
    confidence: float
    feature_error: float
    source: Decoding
    variants: dict[str, Comparison]


class VariantReport(Settings):
    """Rates are fractions, over the clips on which words are judged; None if there are none.

    `drift` is the word error rate against the source's text, and `wer` against the scripts.
    """

    exact: int
    same_tokens: int
    same_text: int
    same_text_from_audio: int | None
    step_agreement: float
    snr_db: float
    drift: float | None
    deletions: float | None
    wer: float | None
    drift_by_language: dict[str, float]
    drift_by_length: dict[str, float]
    times_real_time: float
    failures: list[str]
    worst_clips: list[str]


class Report(Settings):
    created_at_utc: str
    reference: str
    clip_set: str
    synthetic: bool
    clips: int
    seconds: float
    source_nonempty: int
    judged_clips: int
    judged_words: int
    unjudged_languages: list[str]
    source_wer: float | None
    feature_error: float
    processor: str
    failures: list[str]
    variants: dict[str, VariantReport]

    @property
    def all_failures(self) -> list[str]:
        return self.failures + [
            f"{name}: {'; '.join(variant.failures)}. Worst clips: {', '.join(variant.worst_clips)}"
            for name, variant in self.variants.items()
            if variant.failures
        ]
