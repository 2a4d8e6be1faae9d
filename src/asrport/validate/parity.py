"""Runs a bundle's files on what the source was run on, and compares."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from asrport.client.features import FrontEnd, MelStream
from asrport.client.graphs import CPU_PROVIDER, Engine, Graph
from asrport.client.text import Speller
from asrport.contract.graph import MEL_FILTERS_PATH, WINDOW_PATH, Interface
from asrport.contract.manifest import Manifest
from asrport.contract.model import Task
from asrport.contract.report import Comparison, Decoding
from asrport.contract.source import SourceFacts
from asrport.contract.weights import Array
from asrport.heads.catalog import head_for
from asrport.heads.head import Decoded
from asrport.support.cache import Cache
from asrport.support.digests import files_sha256
from asrport.support.progress import Progress
from asrport.validate.metrics import MAX_SNR_DB, is_usable, row_snr_db, snr_db
from asrport.validate.observations import Observed, Piece

_COMPARISONS = TypeAdapter(list[Comparison])
# A frame of zeros has an SNR of 0 dB.
LOST_FRAME_SNR_DB = 0.5
# A float32 FFT gets a bin this far below the loudest right to about 1e-4, and deeper ones worse.
RESOLVED_POWER_RATIO = 1e6
_UNUSABLE = 1e9


class FrontEndCheck:
    """The NumPy front end and the front-end graph against the source's features."""

    def __init__(self, folder: Path, interface: Interface) -> None:
        self.spec = spec = interface.model.features
        self.front_end = FrontEnd.from_bundle(folder, spec)
        self.zero_padded = FrontEnd.from_bundle(folder, replace(spec, pad_mode="constant"))
        self.graph = interface.preprocessor and Graph(
            folder, interface.preprocessor, CPU_PROVIDER, None
        )

    def _rounding_discount(self, samples: Array) -> Array:
        """[frames, mels]: 1, or less where the source's own float32 rounding is magnified.

        That is in a bin far below its frame's loudest, and in a nearly constant one if normalised.
        """
        stream = MelStream(self.front_end)
        mel = np.concatenate([stream.feed(samples), stream.finish()])
        depth = mel.max(1, keepdims=True) - mel - np.log(RESOLVED_POWER_RATIO)
        discount: Array = np.exp(-depth.clip(min=0) / 2)
        return discount * mel.std(0).clip(max=1) if self.spec.normalize else discount

    def error(self, piece: Piece) -> float:
        """The largest error of a feature.

        The source pads with zeros, so a reflecting front end is checked away from the edges.
        """
        spec, valid = self.spec, piece.valid_frames
        ours, our_valid = self.front_end(piece.samples)
        if ours[:our_valid].shape != piece.features[:valid].shape:
            return _UNUSABLE
        source, ours = piece.features[:valid], ours[:valid]
        edge = -(-spec.fft_samples // 2 // spec.hop_samples) if spec.pad_mode == "reflect" else 0
        if edge and spec.normalize:  # there the edges move every frame's statistics
            errors, expected = [self.zero_padded(piece.samples)[0][:valid] - source], ours
        else:
            errors, expected = [ours - source], source
        if self.graph:
            feed = {
                "waveforms": piece.samples[None],
                "waveform_lengths": np.array([len(piece.samples)]),
            }
            errors.append(self.graph(feed)["features"][0, :valid] - expected)
        weighted = (np.abs(errors) * self._rounding_discount(piece.samples))[:, edge : valid - edge]
        return float(np.nan_to_num(weighted.max(initial=0), nan=_UNUSABLE, posinf=_UNUSABLE))


def source_decoding(pieces: Sequence[Piece]) -> Decoding:
    """The source's result for a whole clip."""
    return Decoding(
        text=" ".join(piece.source.text for piece in pieces if piece.source.text),
        tokens=np.concatenate([piece.source.tokens for piece in pieces]).tolist(),
        durations=np.concatenate([piece.source.durations for piece in pieces]).tolist(),
    )


def setting_faults(folder: Path, interface: Interface, facts: SourceFacts) -> list[str]:
    """Where the bundle's settings or vocabulary are not the source's own."""
    head, prompt = interface.model.head, interface.model.prompt
    pairs: dict[str, tuple[object, object]] = {
        "table of languages": (prompt.languages if prompt else {}, facts.languages),
        "sample rate": (interface.model.features.sample_rate, facts.sample_rate),
        "blank id": (head.blank_id, facts.blank_id),
        "list of durations": (list(head.durations), facts.durations),
        "limit of tokens on a frame": (head.max_symbols, facts.max_symbols or head.max_symbols),
    }
    for name, prompts in head_for(head).prompts().items():
        pairs[f"pair of prompts for {name}"] = (prompts, facts.prompts.get(name))
    faults = [
        f"settings: the bundle's {label} is {ours}, and the source's is {theirs}"
        for label, (ours, theirs) in pairs.items()
        if ours != theirs
    ]
    ours = [spelt.decode(errors="replace") for spelt in Speller(folder, interface).spellings]
    misspelt = [
        token
        for token, pair in enumerate(zip_longest(ours, facts.spellings, fillvalue="missing"))
        if pair[0].split() != pair[1].split()
    ]
    if misspelt:
        faults.append(
            f"vocabulary: {len(misspelt)} tokens are not spelt as the source spells them, "
            f"the first being {misspelt[0]}"
        )
    return faults


def _decoder_snr_db(engine: Engine, piece: Piece) -> float:
    """A decoder graph's scores on the source's own frames, for as long as their paths agree."""
    source = piece.source
    decoder = engine.head.open_decoder(engine.graphs, len(source.encoded), Task(piece.language))
    decoded = decoder.decoded
    decoder.receive(source.encoded)
    while len(decoded.tokens) < len(source.scores) and decoder.can_step:
        decoder.step()
    if not decoded.first_scores:
        return MAX_SNR_DB
    without_ties = replace(source, margins=np.ones_like(source.margins))
    agreeing = engine.head.agreement(without_ties, decoded)
    steps = min(agreeing.equal_steps + 1, len(source.scores), len(decoded.first_scores))
    return snr_db(source.scores[:steps], np.stack(decoded.first_scores[:steps]), scores=True)


class VariantCheck:
    """One variant, loaded. With `from_audio`, it is also run through the bundle's own front end."""

    def __init__(self, folder: Path, interface: Interface, variant: str, from_audio: bool) -> None:
        self.engine, self.speller = Engine(folder, interface, variant), Speller(folder, interface)
        self.front_end = (
            FrontEnd.from_bundle(folder, interface.model.features) if from_audio else None
        )

    def _text(self, pieces: Iterable[Decoded]) -> str:
        return " ".join(filter(None, (self.speller.text(piece.emissions) for piece in pieces)))

    def compare(self, pieces: Sequence[Piece]) -> Comparison:
        """Runs the variant on the source's features of one clip."""
        engine, head, started = self.engine, self.engine.head, time.perf_counter()
        runs = [engine.recognize(p.features, p.valid_frames, True, p.language) for p in pieces]
        seconds = time.perf_counter() - started
        sources, (outputs, found) = [piece.source for piece in pieces], zip(*runs, strict=True)
        agreements = list(map(head.agreement, sources, found, strict=True))
        pairs = [(source.encoded, output) for source, output in zip(sources, outputs, strict=True)]
        by_frame = np.concatenate([row_snr_db(*pair, head.scores_frames) for pair in pairs])
        decoder_snr = min(_decoder_snr_db(engine, piece) for piece in pieces)
        audio_text = None
        if self.front_end:
            audio_text = self._text(
                engine.recognize(*self.front_end(p.samples), True, p.language)[1] for p in pieces
            )
        return Comparison(
            text=self._text(found),
            tokens=[token for decoded in found for token in decoded.tokens],
            durations=[duration for decoded in found for duration in decoded.durations],
            exact=all(agreement.exact for agreement in agreements),
            same_tokens=all(
                [emission.token for emission in decoded.emissions] == source.emitted.tolist()
                for source, decoded in zip(sources, found, strict=True)
            ),
            equal_steps=sum(agreement.equal_steps for agreement in agreements),
            usable=all(is_usable(*pair) for pair in pairs),
            snr_db=round(min(float(np.median(by_frame)), decoder_snr), 2),
            low_snr_db=round(float(np.quantile(by_frame, 0.25, method="lower")), 2),
            lost_frames=int((by_frame < LOST_FRAME_SNR_DB).sum()),
            frames=len(by_frame),
            seconds=seconds,
            audio_text=audio_text,
        )


def compare_variant(
    folder: Path,
    manifest: Manifest,
    variant: str,
    observed: Observed,
    cache: Cache | None,
    progress: Progress,
) -> list[Comparison]:
    """A variant against the source, clip by clip. With a cache, an earlier result may be reused."""
    interface = manifest.interface
    from_audio = variant == next(iter(interface.graphs))

    def compare() -> list[Comparison]:
        indices = progress.track(range(observed.clips), f"Validating {variant}", observed.clips)
        check = VariantCheck(folder, interface, variant, from_audio)
        return [check.compare(observed.pieces(index)) for index in indices]

    def build(step: Path) -> None:
        (step / "clips.json").write_bytes(_COMPARISONS.dump_json(compare()))

    if cache is None:
        return compare()
    graphs = [file for file in manifest.files if file.path in manifest.variants[variant].files]
    sidecars = [interface.vocabulary_path, MEL_FILTERS_PATH, WINDOW_PATH]
    key = [
        observed.folder.name,
        replace(interface, graphs={variant: interface.graphs[variant]}, preference={}),
        graphs,
        files_sha256(folder / path for path in sidecars),
        from_audio,
    ]
    step = cache.folder("validation", key, build)
    return _COMPARISONS.validate_json((step / "clips.json").read_bytes())
