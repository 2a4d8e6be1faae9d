"""Runs a bundle's files on what the source was run on, and compares."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from asrport.client.decoding import Decoded, recognize_features
from asrport.client.features import FrontEnd, MelStream
from asrport.client.graphs import CPU_PROVIDER, Engine, Graph
from asrport.client.text import Speller
from asrport.contract.graph import Interface
from asrport.contract.model import HeadSpec
from asrport.contract.report import Comparison, Decoding
from asrport.contract.source import Observation
from asrport.contract.weights import Array
from asrport.validate.metrics import snr_db
from asrport.validate.observations import Piece

# Two float32 runs of a deep encoder move a score by up to about this much.
TIE_MARGIN = 5e-4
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
        """The source pads with zeros, so a reflecting front end is checked away from the edges."""
        spec, valid = self.spec, piece.valid_frames
        ours, our_valid = self.front_end(piece.samples)
        if our_valid != valid:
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
    return Decoding(
        text=" ".join(piece.source.text for piece in pieces if piece.source.text),
        tokens=np.concatenate([piece.source.tokens for piece in pieces]).tolist(),
        durations=np.concatenate([piece.source.durations for piece in pieces]).tolist(),
    )


def steps_agree(head: HeadSpec, source: Observation, found: Decoded) -> tuple[bool, int]:
    """Whether the paths are the same but for ties, and how many steps are."""
    shared = min(len(source.tokens), len(found.tokens))
    equal = source.tokens[:shared] == found.tokens[:shared]
    if head.durations:
        equal &= source.durations[:shared] == found.durations[:shared]
    tied = source.margins[:shared] < TIE_MARGIN
    if equal.all():
        frames = [emission.frame for emission in found.emissions]
        return len(source.tokens) == len(found.tokens) and frames == source.frames.tolist(), shared
    if head.kind == "ctc":
        return len(source.tokens) == len(found.tokens) and bool((equal | tied).all()), int(
            (equal | tied).sum()
        )
    # After a tie, a transducer is on another path, and nothing later can be compared.
    first = int(equal.argmin())
    return (True, len(source.tokens)) if tied[first] else (False, first)


def _forced_scores(engine: Engine, source: Observation) -> Array:
    """The decoder's scores along the source's first steps, on the source's own frames."""
    state, frame, rows, emitted = engine.first_state(), 0, [], 0
    for token, duration in zip(source.tokens[: len(source.scores)], source.durations, strict=False):
        if token != engine.head.blank_id:
            frame, emitted = int(source.frames[emitted]), emitted + 1
        *scores, following = engine.step(source.encoded[frame], state)
        rows.append(np.concatenate(scores))
        if token != engine.head.blank_id:
            state = following | {"token": np.array([[token]])}
        frame += int(duration)
    return np.stack(rows)


class VariantCheck:
    def __init__(self, folder: Path, interface: Interface, variant: str, from_audio: bool) -> None:
        self.engine, self.speller = Engine(folder, interface, variant), Speller(folder, interface)
        self.front_end = (
            FrontEnd.from_bundle(folder, interface.model.features) if from_audio else None
        )

    def _snr_db(self, source: Observation, encoded: Array) -> float:
        if self.engine.head.kind == "ctc":
            return snr_db(source.encoded, encoded, scores=True)
        decoder_snr = snr_db(source.scores, _forced_scores(self.engine, source), scores=True)
        return min(snr_db(source.encoded, encoded), decoder_snr)

    def compare(self, pieces: Sequence[Piece]) -> Comparison:
        engine, started = self.engine, time.perf_counter()
        runs = [recognize_features(engine, piece.features, piece.valid_frames) for piece in pieces]
        seconds = time.perf_counter() - started
        found = [decoded for _, decoded in runs]
        agreement = [
            steps_agree(engine.head, p.source, d) for p, d in zip(pieces, found, strict=True)
        ]
        same_tokens = all(
            [e.token for e in decoded.emissions] == _emitted(engine.head, piece.source)
            for piece, decoded in zip(pieces, found, strict=True)
        )
        audio_text = None
        if self.front_end:
            again = [recognize_features(engine, *self.front_end(p.samples))[1] for p in pieces]
            audio_text = self._text(again)
        return Comparison(
            text=self._text(found),
            tokens=list(chain.from_iterable(decoded.tokens for decoded in found)),
            durations=list(chain.from_iterable(decoded.durations for decoded in found)),
            exact=all(exact for exact, _ in agreement),
            same_tokens=same_tokens,
            equal_steps=sum(steps for _, steps in agreement),
            snr_db=min(self._snr_db(p.source, run[0]) for p, run in zip(pieces, runs, strict=True)),
            seconds=seconds,
            audio_text=audio_text,
        )

    def _text(self, pieces: Sequence[Decoded]) -> str:
        return " ".join(filter(None, (self.speller.text(piece.emissions) for piece in pieces)))


def _emitted(head: HeadSpec, source: Observation) -> list[int]:
    spoken = source.frames if head.kind == "ctc" else source.tokens != head.blank_id
    return list(source.tokens[spoken].tolist())
