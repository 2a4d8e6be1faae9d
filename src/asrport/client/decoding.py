"""Greedy decoding: one loop for CTC, and one for RNNT and TDT. Both can be fed in pieces."""

from dataclasses import dataclass, field

import numpy as np

from asrport.client.graphs import ChunkEncoder, Engine
from asrport.contract.weights import Array


@dataclass
class Emission:
    token: int
    frame: int
    frames: int
    probability: float


@dataclass
class Decoded:
    """`tokens` and `durations` list every step, blanks included."""

    tokens: list[int] = field(default_factory=list)
    durations: list[int] = field(default_factory=list)
    emissions: list[Emission] = field(default_factory=list)


def _best_probability(logits: Array) -> float:
    return float(1 / np.exp(logits - logits.max()).sum())


class CtcDecoder:
    def __init__(self, engine: Engine) -> None:
        self.blank_id = self.previous = engine.head.blank_id
        self.decoded, self.frame = Decoded(), 0

    def feed(self, encoded: Array) -> None:
        decoded = self.decoded
        for logits, token in zip(encoded, encoded.argmax(1).tolist(), strict=True):
            if token not in (self.blank_id, self.previous):
                decoded.emissions.append(Emission(token, self.frame, 1, _best_probability(logits)))
            elif token != self.blank_id:
                decoded.emissions[-1].frames += 1
            decoded.tokens.append(token)
            decoded.durations.append(1)
            self.previous, self.frame = token, self.frame + 1


class TransducerDecoder:
    def __init__(self, engine: Engine, max_steps: int | None) -> None:
        self.engine, self.state, self.decoded = engine, engine.first_state(), Decoded()
        self.steps_left = float("inf") if max_steps is None else max_steps
        self.frame = self.frames_fed = self.symbols_here = 0

    def feed(self, encoded: Array) -> None:
        head, decoded = self.engine.head, self.decoded
        first, self.frames_fed = self.frames_fed, self.frames_fed + len(encoded)
        # A stream has no step limit, so its frames always get a cap.
        capped = head.cap_frame or self.steps_left == float("inf")
        while self.frame < self.frames_fed and self.steps_left > 0:
            logits, durations, following = self.engine.step(encoded[self.frame - first], self.state)
            token = int(logits.argmax())
            duration = head.durations[durations.argmax()] if head.durations else 0
            if token == head.blank_id:
                duration = max(duration, 1)
            else:
                self.state = following | {"token": np.array([[token]])}
                probability = _best_probability(logits)
                decoded.emissions.append(Emission(token, self.frame, max(duration, 1), probability))
            self.symbols_here += 1
            advance = duration or int(capped and self.symbols_here >= head.max_symbols)
            if advance:
                self.frame, self.symbols_here = self.frame + advance, 0
            decoded.tokens.append(token)
            decoded.durations.append(duration if head.durations else advance)
            self.steps_left = 0 if token in head.stop_ids else self.steps_left - 1


def open_decoder(engine: Engine, feature_frames: int | None) -> CtcDecoder | TransducerDecoder:
    model = engine.interface.model
    if model.head.kind == "ctc":
        return CtcDecoder(engine)
    if feature_frames is None or not model.head.cap_clip:
        return TransducerDecoder(engine, None)
    # generate() counts its start token among the steps.
    steps = model.head.max_symbols * model.encoder.subsampled(feature_frames) - 1
    return TransducerDecoder(engine, steps)


def recognize_features(engine: Engine, features: Array, valid_frames: int) -> tuple[Array, Decoded]:
    """The encoder's valid output and its greedy decoding, for one clip."""
    if engine.interface.streaming:
        encoded = ChunkEncoder(engine).feed(features[:valid_frames], last=True)
    else:
        (encoded,), _ = engine.run_encoder([(features, valid_frames)])
    decoder = open_decoder(engine, len(features))
    decoder.feed(encoded)
    return encoded, decoder.decoded
