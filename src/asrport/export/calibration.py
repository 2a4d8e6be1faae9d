"""Runs a model on calibration speech, and caches the ranges that it finds."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch import Tensor

from asrport.client.features import FrontEnd
from asrport.contract.weights import Measured, Moments, Probe, Sensitivity
from asrport.export.folding import FoldedWeights
from asrport.export.measuring import calibration_batches, measure
from asrport.export.sensitivity import measure_sensitivity
from asrport.speech.clips import ClipSet, clips_key
from asrport.support.cache import Cache
from asrport.support.progress import Progress

# Means and ranges settle on little speech. Covariances of 4096 channels need all they can get.
RANGE_SECONDS, COVARIANCE_SECONDS = 80, 900
# With less, a neuron's spread says too little about whether other speech would wake it.
MIN_NEURON_SECONDS = 60
_CORRELATIONS = "/correlations"


def _save_moments(moments: dict[str, Moments], path: Path) -> None:
    """A covariance is kept as one triangle of its correlations in fp16: 40 MB for a layer."""
    arrays = {}
    for name, found in moments.items():
        arrays[name] = np.stack([found.mean, found.variance])
        if found.covariance is not None:
            deviation = torch.from_numpy(found.variance).sqrt().clamp(min=1e-15)
            correlation = torch.from_numpy(found.covariance) / deviation / deviation[:, None]
            narrow = correlation.clamp_(-1, 1).half().numpy()
            arrays[name + _CORRELATIONS] = narrow[np.tri(len(narrow), k=-1, dtype=bool)]
    save_file(arrays, path)


def _load_moments(path: Path) -> dict[str, Moments]:
    arrays, moments = load_file(path), {}
    for name in sorted(name for name in arrays if not name.endswith(_CORRELATIONS)):
        moments[name] = found = Moments(*arrays[name])
        if name + _CORRELATIONS in arrays:
            below = np.zeros((len(found.mean),) * 2, np.float16)
            below[np.tri(len(below), k=-1, dtype=bool)] = arrays[name + _CORRELATIONS]
            half, deviation = torch.from_numpy(below), torch.from_numpy(found.variance).sqrt()
            correlation = (half + half.T).float().fill_diagonal_(1)
            found.covariance = correlation.mul_(deviation).mul_(deviation[:, None]).numpy()
    return moments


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

    def _measured(self, covariance: bool) -> Path:
        """A folder with the peaks, and files of moments for the neurons and for each part."""
        seconds = COVARIANCE_SECONDS if covariance else RANGE_SECONDS
        label = "Measuring covariances" if covariance else "Calibrating"

        def build(folder: Path) -> None:
            peaks, neurons = dict[str, float](), dict[str, Moments]()
            parts = measure(self.weights, self.batches(seconds), covariance)
            for measured in self.progress.track(parts, label, len(self.weights.parts) + 1):
                peaks |= measured.peaks
                neurons |= measured.neurons
                _save_moments(measured.moments, folder / f"{measured.part}.moments")
            (folder / "peaks.json").write_text(json.dumps(peaks), "utf-8")
            _save_moments(neurons, folder / "neurons")

        return self.cache.folder("calibration", [self.key, covariance], build)

    def peaks(self) -> dict[str, float]:
        """The largest magnitude in each scope."""
        return dict(json.loads((self._measured(covariance=False) / "peaks.json").read_bytes()))

    def neurons(self) -> dict[str, Moments]:
        """Of what goes into each feed-forward block's activation; none from too little speech."""
        frames = sum(batch.shape[0] * batch.shape[1] for batch in self.batches(RANGE_SECONDS))
        spec = self.front_end.spec
        if frames * spec.hop_samples < MIN_NEURON_SECONDS * spec.sample_rate:
            return {}
        return _load_moments(self._measured(covariance=False) / "neurons")

    def sensitivities(self, probe: Probe) -> dict[str, Sensitivity]:
        """Of every product in the layers."""

        def build(folder: Path) -> None:
            found: dict[str, Sensitivity] = {}
            steps = measure_sensitivity(self.weights, self.batches(probe.seconds), probe)
            layers = self.weights.spec.encoder.layers
            for products in self.progress.track(steps, "Measuring sensitivity", 2 * layers):
                found |= products
            save_file({name: one.harms for name, one in found.items()}, folder / "harms")
            inputs = {name: one.inputs for name, one in found.items()}
            (folder / "inputs.json").write_text(json.dumps(inputs), "utf-8")

        folder = self.cache.folder("sensitivity", [self.key, vars(probe)], build)
        harms, inputs = (
            load_file(folder / "harms"),
            json.loads((folder / "inputs.json").read_bytes()),
        )
        return {name: Sensitivity(harms[name], rows) for name, rows in inputs.items()}

    def parts(self, names: Iterable[str], covariance: bool = False) -> Iterator[Measured]:
        """Each of these parts in turn, with the moments of its products' inputs."""
        folder = self._measured(covariance)
        return (
            Measured(part, self.weights.part(part), _load_moments(folder / f"{part}.moments"))
            for part in names
        )
