"""What validation found."""

from pydantic import BaseModel, ConfigDict

# What `fixture/expected.json` calls the source, beside the variants' names.
SOURCE_KEY = "pytorch"


class Record(BaseModel):
    """Part of a stored format. Keys that a later release adds are passed over."""

    model_config = ConfigDict(frozen=True, extra="ignore")


class Decoding(Record):
    """One clip, decoded. `tokens` and `durations` list every step, blanks included."""

    text: str
    tokens: list[int]
    durations: list[int]


class Comparison(Decoding):
    """A variant against the source, on one clip and on the source's features."""

    # Every step is the source's, apart from where the source's two best scores tie.
    exact: bool
    # The emitted tokens are the source's, whatever their times.
    same_tokens: bool
    equal_steps: int
    # Whether the outputs were finite, and as many as the source's.
    usable: bool
    # The median over the clip's frames, and their lower quartile.
    snr_db: float
    low_snr_db: float
    # Frames that are no nearer to the source's than zeros are.
    lost_frames: int
    frames: int
    seconds: float
    # The text from the bundle's own front end, where that was run.
    audio_text: str | None


class ClipResult(Record):
    """One clip, by the source and by each variant. `confidence` is the source's."""

    name: str
    script: str | None
    language: str | None
    seconds: float
    confidence: float
    feature_error: float
    source: Decoding
    variants: dict[str, Comparison]


class Gate(Record):
    """A limit that was applied, and whether the recipe made it laxer than the default."""

    limit: float
    loosened: bool


class VariantReport(Record):
    """One variant over all clips. Rates are fractions, and None if no words were judged.

    `drift` is the word error rate against the source's text, and `wer` against the scripts.
    `gates` is keyed by the figure that each one limits.
    """

    exact: int
    same_tokens: int
    same_text: int
    same_text_from_audio: int | None
    step_agreement: float
    snr_db: float
    worst_clip_snr_db: float | None = None
    lost_frames: float | None = None
    drift: float | None
    deletions: float | None
    wer: float | None
    wer_increase: float | None = None
    drift_by_language: dict[str, float]
    drift_by_length: dict[str, float]
    times_real_time: float
    gates: dict[str, Gate]
    failures: list[str]
    worst_clips: list[str]


class Report(Record):
    """One validation. `shortfalls` say what more is needed before a verdict can be given."""

    created_at_utc: str
    reference: str
    clip_set: str
    synthetic: bool
    clips: int
    seconds: float
    # A short hash of each clip's audio, script and language, by which it is known again.
    clip_digests: list[str] = []
    source_nonempty: int
    judged_clips: int
    judged_words: int
    unjudged_languages: list[str]
    source_wer: float | None
    feature_error: float
    feature_gate: Gate
    processor: str
    failures: list[str]
    shortfalls: list[str] = []
    variants: dict[str, VariantReport]

    @property
    def all_failures(self) -> list[str]:
        """The bundle's own failures, then a line for each variant that failed."""
        lines = list(self.failures)
        for name, variant in self.variants.items():
            if variant.failures:
                line = f"{name}: {'; '.join(variant.failures)}."
                if variant.worst_clips:
                    line += f" Worst clips: {', '.join(variant.worst_clips)}"
                lines.append(line)
        return lines
