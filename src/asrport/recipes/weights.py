"""The cached steps that turn a checkpoint's weights into each variant's."""

import importlib
import json
from collections.abc import Iterator
from dataclasses import fields
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from asrport.cache import Cache
from asrport.client.features import FrontEnd
from asrport.contract.model import ModelSpec
from asrport.contract.weights import Array, Measured, Moments, Tensors, part_of
from asrport.export import calibrate
from asrport.export.weights import encoder_parts, fold
from asrport.loaders.checkpoint import Loaded
from asrport.progress import Progress
from asrport.speech.clips import ClipSet, clips_key

# Means and ranges settle on little speech. Covariances of 4096 channels need all they can get.
RANGE_SECONDS, COVARIANCE_SECONDS = 80, 900


class VariantWeights:
    def __init__(
        self,
        spec: ModelSpec,
        loaded: Loaded,
        source_key: object,
        calibration: ClipSet,
        cache: Cache,
        progress: Progress,
    ) -> None:
        self.spec, self.calibration, self.cache, self.progress = spec, calibration, cache, progress
        self.front_end = FrontEnd(spec.features, loaded.window, loaded.mel_filters)
        self.source_key, self.parts = source_key, encoder_parts(spec)
        self.part = lru_cache(1)(partial(fold, spec, loaded.tensors))

    def read(self, name: str) -> Array:
        return self.part(part_of(name))[name]

    @cached_property
    def _key(self) -> object:
        return [self.source_key, self.spec, clips_key(self.calibration.clips)]

    def _measure(self, seconds: int, covariance: bool, label: str) -> Iterator[Measured]:
        """Takes clips from all over the set, since lists are often sorted by speaker or length."""
        rate, clips = self.spec.features.sample_rate, self.calibration.clips
        order = range(len(clips))
        if not self.calibration.synthetic:
            order = np.random.default_rng(0).permutation(len(clips)).tolist()
        features, samples_left = [], seconds * rate
        for index in order:
            if samples_left > 0:
                samples = clips[index].read(rate)
                samples_left -= len(samples)
                frames, valid = self.front_end(samples)
                features.append(frames[:valid])
        batches = calibrate.calibration_batches(
            features, seconds * rate // self.spec.features.hop_samples
        )
        measured = calibrate.measure(self.spec, self.part, batches, covariance)
        return self.progress.track(measured, label, len(self.parts))

    @cached_property
    def _ranges(self) -> Path:
        def build(folder: Path) -> None:
            peaks: dict[str, float] = {}
            arrays = {}
            for measured in self._measure(RANGE_SECONDS, False, "Calibrating"):
                peaks |= measured.peaks
                for name, moments in measured.moments.items():
                    arrays[name] = np.stack(
                        [getattr(moments, f.name) for f in fields(moments)[:-1]]
                    )
            (folder / "peaks.json").write_text(json.dumps(peaks), "utf-8")
            save_file(arrays, folder / "moments")

        return self.cache.folder("calibration", self._key, build)

    def peaks(self) -> dict[str, float]:
        return dict(json.loads((self._ranges / "peaks.json").read_bytes()))

    def _with_ranges(self, label: str) -> Iterator[Measured]:
        moments = load_file(self._ranges / "moments")
        for part in self.progress.track(self.parts, label, len(self.parts)):
            own = {name: Moments(*rows) for name, rows in moments.items() if part_of(name) == part}
            yield Measured(part, self.part(part), dict(sorted(own.items())))

    def quantized(self, quantizer: str) -> Tensors:
        """The encoder's tensors as they are stored. What is not in a layer keeps its precision."""
        module = importlib.import_module(f"asrport.variants.{quantizer}")
        label = f"Quantizing to {module.BITS} bits"

        def build(folder: Path) -> None:
            if module.needs_covariance(self.part("layers.0")):
                parts = self._measure(COVARIANCE_SECONDS, True, label)
            else:
                parts = self._with_ranges(label)
            for measured in parts:
                is_layer = measured.part.startswith("layers.")
                tensors = (
                    module.quantize_layer(measured) if is_layer else _narrowed(measured.weights)
                )
                save_file(tensors, folder / f"{measured.part}.part")

        folder = self.cache.folder(f"{module.BITS}-bit", [quantizer, self._key], build)
        return {k: v for part in self.parts for k, v in load_file(folder / f"{part}.part").items()}


def _narrowed(weights: Tensors) -> Tensors:
    """Matrices are stored in fp16 where that holds them; they are still multiplied in fp32."""
    return {
        name: np.ascontiguousarray(w, np.float16 if w.ndim == 2 and np.abs(w).max() < 6e4 else None)
        for name, w in weights.items()
    }
