"""The log-mel front end."""

from pathlib import Path
from typing import Self

import numpy as np

from asrport.contract.graph import MEL_FILTERS_PATH, WINDOW_PATH
from asrport.contract.model import FeatureSpec
from asrport.contract.weights import Array


class FrontEnd:
    """window: [window_samples]; mel_filters: [mels, fft_samples / 2 + 1]."""

    def __init__(self, spec: FeatureSpec, window: Array, mel_filters: Array) -> None:
        self.spec, self.mel_filters = spec, mel_filters
        spare = spec.fft_samples - len(window)
        self.window = np.pad(window.astype(np.float64), (spare // 2, spare - spare // 2))
        # The filters are applied as a sparse sum: BLAS threads would go on spinning afterwards,
        # and slow onnxruntime's. Bin 0 keeps a filter that has no weights from vanishing.
        mels, self.bins = np.nonzero((mel_filters != 0) | (np.arange(mel_filters.shape[1]) == 0))
        self.bin_weights = mel_filters[mels, self.bins]
        self.filter_starts = np.flatnonzero(self.bins == 0)

    @classmethod
    def from_bundle(cls, folder: Path, spec: FeatureSpec) -> Self:
        return cls(spec, np.load(folder / WINDOW_PATH), np.load(folder / MEL_FILTERS_PATH))

    def log_mel(self, padded: Array) -> Array:
        """[frames, mels] for each whole FFT frame of pre-emphasised samples."""
        spec = self.spec
        if len(padded) < spec.fft_samples:
            return np.zeros((0, spec.mel_bins), np.float32)
        frames = np.lib.stride_tricks.sliding_window_view(padded, spec.fft_samples)
        spectrum = np.fft.rfft(frames[:: spec.hop_samples] * self.window)
        power = spectrum.real**2 + spectrum.imag**2
        energy = np.add.reduceat(power[:, self.bins] * self.bin_weights, self.filter_starts, 1)
        return np.asarray(np.log(energy + spec.log_guard), np.float32)

    def __call__(self, samples: Array) -> tuple[Array, int]:
        """[valid + 1, mels] and `valid`. As in NeMo and transformers, the last frame is zero."""
        stream = MelStream(self)
        valid = np.concatenate([stream.feed(samples), stream.finish()]).astype(np.float64)
        if self.spec.normalize and len(valid):
            spread = valid.std(0, ddof=1) if len(valid) > 1 else 0
            valid = (valid - valid.mean(0)) / (spread + self.spec.normalize_epsilon)
        return np.pad(valid, ((0, 1), (0, 0))).astype(np.float32), len(valid)


class MelStream:
    """The valid frames, not normalised, of audio that arrives in pieces."""

    def __init__(self, front_end: FrontEnd) -> None:
        self.front_end, self.spec = front_end, front_end.spec
        self.pending = np.zeros(self.spec.leading_samples, np.float32)
        self.previous = np.zeros(1, np.float32)
        self.samples, self.frames, self.started = len(self.pending), 0, False

    def feed(self, samples: Array) -> Array:
        joined = np.concatenate([self.previous, samples])
        self.previous, self.samples = joined[-1:], self.samples + len(samples)
        emphasised = joined[1:] - np.float32(self.spec.preemphasis) * joined[:-1]
        self.pending = np.concatenate([self.pending, emphasised])
        return self._take(last=False)

    def finish(self) -> Array:
        return self._take(last=True)

    def _take(self, last: bool) -> Array:
        half, hop = self.spec.fft_samples // 2, self.spec.hop_samples
        if len(self.pending) and (last or (not self.started and len(self.pending) > half)):
            padding = (0 if self.started else half, half if last else 0)
            self.pending, self.started = np.pad(self.pending, padding, self.spec.pad_mode), True
        frames = self.front_end.log_mel(self.pending)[: self.samples // hop - self.frames]
        self.pending, self.frames = self.pending[len(frames) * hop :], self.frames + len(frames)
        return frames
