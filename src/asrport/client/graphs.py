"""Runs a variant's graphs by the roles of their tensors, whatever the layout calls them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from asrport.contract.graph import GraphSpec, Interface, Port
from asrport.contract.model import LanguageTable, Task
from asrport.contract.weights import Array, Tensors
from asrport.errors import BundleError, OptionError
from asrport.heads.catalog import head_for
from asrport.heads.head import Decoded

CPU_PROVIDER = "CPUExecutionProvider"
# By default CUDA rounds the factors of fp32 products to 10 bits, and fp32 is no truer than fp16.
_PROVIDER_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0"}}


def provider_name(wanted: str) -> str:
    """onnxruntime's own name for a provider that it has, such as `cuda`."""
    available: list[str] = onnxruntime.get_available_providers()
    for name in available:
        if wanted.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
            return name
    raise OptionError(f"This onnxruntime has no provider {wanted}. It has: {', '.join(available)}.")


def _zeros_for(port: Port, batch: int) -> Array:
    return np.zeros([size if isinstance(size, int) else batch for size in port.shape], port.dtype)


class Graph:
    """One ONNX file in an onnxruntime session. Call it with tensors by role."""

    def __init__(self, folder: Path, spec: GraphSpec, provider: str, threads: int | None) -> None:
        self.spec, provider = spec, provider_name(provider)
        self.inputs = {port.role: port for port in spec.inputs}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
        # The graphs take turns; a pool that spun on after its run would starve the next one.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = [(provider, _PROVIDER_OPTIONS.get(provider, {}))]
        try:
            self.session = onnxruntime.InferenceSession(
                folder / spec.path, options, providers, enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise BundleError(
                f"onnxruntime cannot load {spec.path}: {error}\nRun `asrport verify` on the bundle."
            ) from None
        if provider not in self.session.get_providers():
            raise OptionError(f"{provider} is installed, but it did not start on this machine.")

    def __call__(self, feed: Tensors) -> Tensors:
        named = {}
        for port in self.spec.inputs:
            value = np.asarray(feed[port.role], port.dtype)
            named[port.name] = value.swapaxes(-1, -2) if port.transposed else value
        results = self.session.run([port.name for port in self.spec.outputs], named)
        return {
            port.role: value.swapaxes(-1, -2) if port.transposed else value
            for port, value in zip(self.spec.outputs, results, strict=True)
        }


def prompt_language(prompt: LanguageTable, language: str | None) -> str:
    """A prompted model's own name for a language, or its default."""
    if name := prompt.name_of(language):
        return name
    known = ", ".join(sorted(prompt.languages, key=str.casefold))
    raise OptionError(f"This model has no prompt for {language!r}. It has: {known}.")


class Engine:
    """One variant of a bundle, loaded."""

    def __init__(
        self,
        folder: Path,
        interface: Interface,
        variant: str,
        provider: str = CPU_PROVIDER,
        threads: int | None = None,
    ) -> None:
        self.interface, self.head = interface, head_for(interface.model.head)
        self.graphs = {
            spec.role: Graph(folder, spec, provider, threads) for spec in interface.graphs[variant]
        }
        self.encoder = self.graphs["encoder"]

    def run_encoder(
        self,
        batch: Sequence[tuple[Array, int]],
        state: Tensors | None = None,
        language: str | None = None,
    ) -> tuple[list[Array], Tensors]:
        """Takes (features [frames, mels], valid frames) pairs; returns their valid outputs.

        `language`, here and below, is one of a prompted model's own names, or None for its default.
        """
        interface = self.interface
        rows = self.encoder.inputs["features"].shape[0]
        frames = (
            interface.streaming.window_frames if interface.streaming else interface.fixed_frames
        )
        features = np.zeros(
            (
                rows if isinstance(rows, int) else len(batch),
                frames or max(len(clip) for clip, _ in batch),
                interface.model.features.mel_bins,
            ),
            np.float32,
        )
        lengths = np.ones(len(features), np.int64)
        for row, (clip, valid) in enumerate(batch):
            features[row, :valid], lengths[row] = clip[:valid], valid
        mask = np.arange(features.shape[1]) < lengths[:, None]
        feed: Tensors = {"features": features, "lengths": lengths, "mask": mask, **(state or {})}
        if prompt := interface.model.prompt:
            feed["prompts"] = np.full(len(features), prompt.languages[language or prompt.default])
        out = self.encoder(feed)
        role = next(role for role in ("encoded", "log_probs", "wide_encoded") if role in out)
        scores = out[role][..., : self.head.spec.encoded_width]
        return [scores[row, : out["encoded_lengths"][row]] for row in range(len(batch))], out

    def encode(self, features: Array, valid_frames: int, language: str | None = None) -> Array:
        """One clip's valid encoder frames, [frames, width]. features: [frames, mels]."""
        if self.interface.streaming:
            return ChunkEncoder(self, language).feed(features[:valid_frames], last=True)
        return self.run_encoder([(features, valid_frames)], language=language)[0][0]

    def recognize(
        self,
        features: Array,
        valid_frames: int,
        as_source: bool = False,
        language: str | None = None,
    ) -> tuple[Array, Decoded]:
        """One clip's valid encoder frames and their greedy decoding. features: [frames, mels].

        With `as_source`, decoding stops early wherever the source's own loop would.
        """
        encoded = self.encode(features, valid_frames, language)
        clip_frames = self.interface.model.encoder.subsampled(len(features)) if as_source else None
        decoder = self.head.open_decoder(self.graphs, clip_frames, Task(language))
        decoder.feed(encoded)
        return encoded, decoder.decoded


class ChunkEncoder:
    """Feeds a streaming encoder its windows and carries its caches."""

    def __init__(self, engine: Engine, language: str | None = None) -> None:
        assert engine.interface.streaming
        self.engine, self.spec = engine, engine.interface.streaming
        self.language, ports = language, engine.encoder.inputs
        self.caches = {role: _zeros_for(ports[role], 1) for role in ports if "cache" in role}
        mel_bins = engine.interface.model.features.mel_bins
        self.pending = np.zeros((self.spec.lead_frames, mel_bins), np.float32)

    def feed(self, features: Array, last: bool = False) -> Array:
        """Takes the next features [frames, mels]; returns the encoder frames that they complete."""
        window, shift = self.spec.window_frames, self.spec.shift_frames
        self.pending = np.concatenate([self.pending, features])
        chunks = [np.zeros((0, self.engine.head.spec.encoded_width), np.float32)]
        # At the end, a short window is run as long as it has frames that no window has seen.
        while len(self.pending) >= (window - shift + 1 if last else window):
            piece = self.pending[:window]
            (encoded,), out = self.engine.run_encoder(
                [(piece, len(piece))], self.caches, self.language
            )
            self.caches = {role: out[f"next_{role}"] for role in self.caches}
            self.pending = self.pending[shift:]
            chunks.append(encoded)
        return np.concatenate(chunks)
