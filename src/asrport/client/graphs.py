"""Runs a variant's graphs by the roles of their tensors, whatever the layout calls them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from asrport.contract.graph import GraphSpec, Interface, Port
from asrport.contract.weights import Array, Tensors
from asrport.errors import BundleError, OptionError

CPU_PROVIDER = "CPUExecutionProvider"


def _provider_name(wanted: str) -> str:
    available: list[str] = onnxruntime.get_available_providers()
    for name in available:
        if wanted.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
            return name
    raise OptionError(f"This onnxruntime has no provider {wanted}. It has: {', '.join(available)}.")


def zeros_for(port: Port, batch: int) -> Array:
    return np.zeros([size if isinstance(size, int) else batch for size in port.shape], port.dtype)


class Graph:
    def __init__(self, folder: Path, spec: GraphSpec, provider: str, threads: int | None) -> None:
        self.spec, provider = spec, _provider_name(provider)
        self.inputs = {port.role: port for port in spec.inputs}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
        # The graphs take turns; a pool that spun on after its run would starve the next one.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self.session = onnxruntime.InferenceSession(
                folder / spec.path, options, [provider], enable_fallback=False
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
        self.interface, self.head = interface, interface.model.head
        self.graphs = {
            spec.role: Graph(folder, spec, provider, threads) for spec in interface.graphs[variant]
        }
        self.encoder = self.graphs["encoder"]

    def run_encoder(
        self, batch: Sequence[tuple[Array, int]], state: Tensors | None = None
    ) -> tuple[list[Array], Tensors]:
        """Takes (features [frames, mels], valid frames) pairs; returns their valid outputs."""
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
        out = self.encoder(
            {"features": features, "lengths": lengths, "mask": mask, **(state or {})}
        )
        scores = out["encoded"] if "encoded" in out else out["log_probs"]
        return [scores[row, : out["encoded_lengths"][row]] for row in range(len(batch))], out

    def first_state(self) -> Tensors:
        ports = (self.graphs.get("decoder") or self.graphs["decoder_joint"]).inputs
        state = {role: zeros_for(ports[role], 1) for role in ("hidden", "cell")}
        return state | {"token": np.array([[self.head.blank_id]]), "token_count": np.ones(1, int)}

    def step(self, frame: Array, state: Tensors) -> tuple[Array, Array, Tensors]:
        """Token logits, duration logits, and the state to go on from if a token is emitted."""
        feed = {"frame": frame[None, None]}
        if "joiner" in self.graphs:
            if "prediction" not in state:
                state |= self.graphs["decoder"](state)
            out = state | self.graphs["joiner"](state | feed)
        else:
            out = self.graphs["decoder_joint"](state | feed)
        following = {
            "hidden": out["next_hidden"],
            "cell": out["next_cell"],
            "token_count": state["token_count"],
        }
        if "joint_logits" in out:
            logits = out["joint_logits"].ravel()
            return logits[: self.head.classes], logits[self.head.classes :], following
        durations = out["duration_logits"][0] if self.head.durations else frame[:0]
        return out["token_logits"][0], durations, following


class ChunkEncoder:
    """Feeds a streaming encoder its windows and carries its caches."""

    def __init__(self, engine: Engine) -> None:
        assert engine.interface.streaming
        self.engine, self.spec = engine, engine.interface.streaming
        ports = engine.encoder.inputs
        self.caches = {role: zeros_for(ports[role], 1) for role in ports if "cache" in role}
        mel_bins = engine.interface.model.features.mel_bins
        self.pending = np.zeros((self.spec.lead_frames, mel_bins), np.float32)

    def feed(self, features: Array, last: bool = False) -> Array:
        window, shift = self.spec.window_frames, self.spec.shift_frames
        self.pending = np.concatenate([self.pending, features])
        chunks = [np.zeros((0, self.engine.head.encoded_width), np.float32)]
        # At the end, a short window is run as long as it has frames that no window has seen.
        while len(self.pending) >= (window - shift + 1 if last else window):
            piece = self.pending[:window]
            (encoded,), out = self.engine.run_encoder([(piece, len(piece))], self.caches)
            self.caches = {role: out[f"next_{role}"] for role in self.caches}
            self.pending = self.pending[shift:]
            chunks.append(encoded)
        return np.concatenate(chunks)
