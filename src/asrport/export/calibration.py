"""Runs a model on calibration speech, and caches the ranges that it finds."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from torch import Tensor

from asrport.client.features import FrontEnd
from asrport.contract.weights import Measured, Moments, Sensitivity, part_of
from asrport.export.sensitivity import measure_sensitivity
from asrport.export.folding import FoldedWeights
from asrport.export.measuring import calibration_batches, measure
from asrport.speech.clips import ClipSet, clips_key
from asrport.support.cache import Cache
from asrport.support.progress import Progress

# Means and ranges settle on little speech. Covariances of 4096 channels need all they can get.
RANGE_SECONDS, COVARIANCE_SECONDS = 80, 900


class Calibration:
    """A model's activations on a set of clips. Nothing is measured until it is asked for."""

    def __init__(
        self,
        weights: FoldedWeights,
        front_end: FrontEnd,
        speech: ClipSet,
        cache: Cache,
        progress: Progress,
    ) -> None:
        self.weights, self.front_end, self.speech = weights, front_end, speech
        self.cache, self.progress = cache, progress

    @cached_property
    def key(self) -> object:
        """All that the measurements depend on."""
        return [self.weights.key, clips_key(self.speech.clips)]

    def batches(self, seconds: int) -> list[Tensor]:
        """That much speech as features, [windows, frames, mels] each.

        A user's clips are taken from all over the set, since lists are often sorted by speaker.
        """
        spec, clips = self.front_end.spec, self.speech.clips
        order = list(range(len(clips)))
        if not self.speech.synthetic:
            order = np.random.default_rng(0).permutation(len(clips)).tolist()
        features, samples_left = [], seconds * spec.sample_rate
        for index in order:
            if samples_left > 0:
                samples = clips[index].read(spec.sample_rate)
                samples_left -= len(samples)
                frames, valid = self.front_end(samples)
                features.append(frames[:valid])
        return calibration_batches(features, seconds * spec.sample_rate // spec.hop_samples)

    @cached_property
    def _ranges(self) -> Path:
        def build(folder: Path) -> None:
            peaks: dict[str, float] = {}
            arrays = {}
            parts = measure(self.weights, self.batches(RANGE_SECONDS), covariance=False)
            for measured in self.progress.track(parts, "Calibrating", len(self.weights.parts)):
                peaks |= measured.peaks
                for name, moments in measured.moments.items():
                    arrays[name] = np.stack([moments.mean, moments.variance])
            (folder / "peaks.json").write_text(json.dumps(peaks), "utf-8")
            save_file(arrays, folder / "moments")

        return self.cache.folder("calibration", self.key, build)

    def peaks(self) -> dict[str, float]:
        """The largest magnitude in each scope."""
        return dict(json.loads((self._ranges / "peaks.json").read_bytes()))

    def sensitivities(self, seconds: int) -> dict[str, Sensitivity]:
        """Of every product in the layers, measured on that much speech."""

        def build(folder: Path) -> None:
            found: dict[str, Sensitivity] = {}
            steps = measure_sensitivity(self.weights, self.batches(seconds))
            layers = self.weights.spec.encoder.layers
            for products in self.progress.track(steps, "Measuring sensitivity", 2 * layers):
                found |= products
            save_file({name: one.harms for name, one in found.items()}, folder / "harms")
            inputs = {name: one.inputs for name, one in found.items()}
            (folder / "inputs.json").write_text(json.dumps(inputs), "utf-8")

        folder = self.cache.folder("sensitivity", [self.key, seconds], build)
        harms, inputs = load_file(folder / "harms"), json.loads((folder / "inputs.json").read_bytes())
        return {name: Sensitivity(harms[name], rows) for name, rows in inputs.items()}

    def parts(self, covariance: bool) -> Iterator[Measured]:
        """Each part of the encoder in turn, with the moments of its products' inputs."""
        if covariance:  # 160 MB for a layer, so they are never stored
            return measure(self.weights, self.batches(COVARIANCE_SECONDS), covariance=True)
        moments = sorted(load_file(self._ranges / "moments").items())
        return (
            Measured(
                part,
                self.weights.part(part),
                {name: Moments(*rows) for name, rows in moments if part_of(name) == part},
            )
            for part in self.weights.parts
        )
