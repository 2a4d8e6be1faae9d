"""Measures the export module's activations on speech, with one layer in memory at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from asrport.contract.model import ModelSpec
from asrport.contract.weights import Array, Measured, Moments, Tensors, scope_of
from asrport.export.folding import FoldedWeights
from asrport.heads.catalog import head_for
from asrport.network.attention import sinusoids
from asrport.network.encoder import Encoder, Layer
from asrport.network.layers import FeedForward, Projection

WINDOW_FRAMES = 1000
WINDOWS_PER_BATCH = 8
FARTHEST_DISTANCE = 4000
DECODED_FRAMES = 500


def calibration_batches(features: Sequence[Array], max_frames: int) -> list[Tensor]:
    """Joins the clips' valid frames and cuts them into equal windows, so nothing is padded."""
    frames = torch.from_numpy(np.concatenate(features)[:max_frames])
    size = min(WINDOW_FRAMES, len(frames))
    starts = [min(start, len(frames) - size) for start in range(0, len(frames), size)]
    windows = torch.stack([frames[start : start + size] for start in starts])
    return list(windows.split(WINDOWS_PER_BATCH))


def fast_products() -> torch.autocast:
    """Statistics need no more than bfloat16, which is four times as fast where a CPU has it."""
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16)


def empty_modules(spec: ModelSpec) -> tuple[Encoder, Layer]:
    """An encoder without weights, and the layer that stands for each of its layers in turn."""
    with torch.device("meta"):
        layer = Layer(spec.encoder)
        return Encoder(spec, layer).requires_grad_(False), layer


def load_part(module: nn.Module, part: str, weights: Tensors) -> None:
    """Gives a module the weights of one part, without copying them."""
    state = {name.removeprefix(f"{part}."): torch.from_numpy(w) for name, w in weights.items()}
    module.load_state_dict(state, strict=True, assign=True)


def through_head(encoder: Encoder, spec: ModelSpec, rows: Tensor) -> Tensor:
    """The encoder's output for its last layer's rows. The rows take all the prompts in turn."""
    prompts = None
    if spec.prompt:
        used = torch.tensor(sorted(set(spec.prompt.languages.values())))
        prompts = used[torch.arange(len(rows)) % len(used)]
    return encoder.finish(rows, rows[:, :1], prompts)


class _Sums:
    """Running moments. Rows are shifted by the first batch's mean, to keep float32 exact enough."""

    def __init__(self, rows: Tensor, covariance: bool) -> None:
        self.shift, self.count, width = rows.mean(0), 0, rows.shape[1]
        self.total, self.squares = torch.zeros(2, width)
        self.products = torch.zeros(width, width) if covariance else None

    def add(self, rows: Tensor) -> None:
        rows = rows - self.shift
        self.count += len(rows)
        self.total += rows.sum(0)
        self.squares += rows.square().sum(0)
        if self.products is not None:  # symmetric, so only blocks on and above the diagonal
            if torch.is_autocast_enabled("cpu"):  # or it would be narrowed again for each block
                rows = rows.bfloat16()
            for start in range(0, rows.shape[1], 512):
                block = slice(start, start + 512)
                self.products[block, start:] += rows[:, block].T @ rows[:, start:]

    def moments(self) -> Moments:
        offset, covariance = self.total / self.count, None
        if self.products is not None:
            products = self.products.triu() + self.products.triu(1).T
            covariance = (products / self.count).addr_(offset, offset, alpha=-1).numpy()
        variance = (self.squares / self.count - offset**2).clamp(min=0)
        return Moments((self.shift + offset).numpy(), variance.numpy(), covariance)


def _position_moments(width: int) -> dict[str, Moments]:
    """Over near and far distances alike: calibration's short windows see only near ones."""
    distances = torch.logspace(0, np.log10(FARTHEST_DISTANCE), 4000).round().long() - 1
    moments = {}
    for name, rows in zip(("sine", "cosine"), sinusoids(distances, width), strict=True):
        # Distances come with both signs, so sines average 0; a softmax ignores the cosines' mean.
        rows = rows - rows.mean(0) if name == "cosine" else rows
        covariance = (rows.T @ rows / len(rows)).numpy()
        moments[name] = Moments(
            np.zeros(width // 2, np.float32), covariance.diagonal().copy(), covariance
        )
    return moments


@contextmanager
def _measuring(module: nn.Module, measured: Measured, covariance: bool) -> Iterator[None]:
    part, sums, neurons = measured.part, dict[str, _Sums](), dict[str, _Sums]()
    load_part(module, part, measured.weights)

    def note_peak(name: str, tensor: Tensor) -> None:
        low, high = tensor.aminmax()
        scope = scope_of(name)
        measured.peaks[scope] = max(measured.peaks.get(scope, 0.0), -float(low), float(high))

    def observe(name: str, child: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        note_peak(name, inputs[0].float())
        note_peak(name, output)
        if isinstance(child, Projection) and child.bias is not None:
            if name not in sums:
                sums[name] = _Sums(inputs[0].float(), covariance and part.startswith("layers."))
            sums[name].add(inputs[0])

    def observe_neurons(name: str, _: nn.Module, __: object, output: Tensor) -> None:
        if name not in neurons:
            neurons[name] = _Sums(output.float(), covariance=False)
        neurons[name].add(output)

    for name, weight in module.named_parameters(part):
        note_peak(name, weight)
    with ExitStack() as hooks:
        for name, child in module.named_modules(prefix=part):
            if not any(child.children()):
                hooks.enter_context(child.register_forward_hook(partial(observe, name)))
            if isinstance(child, FeedForward) and not covariance:
                hooks.enter_context(child.up.register_forward_hook(partial(observe_neurons, name)))
        yield
    measured.moments |= {name: total.moments() for name, total in sums.items()}
    measured.neurons |= {name: total.moments() for name, total in neurons.items()}


def measure(weights: FoldedWeights, batches: list[Tensor], covariance: bool) -> Iterator[Measured]:
    """Runs the batches through each part in turn, and yields what was seen in it.

    batches: [windows, frames, mels] each.
    """
    spec = weights.spec
    encoder, layer = empty_modules(spec)
    measured = Measured("subsampling", weights.part("subsampling"))
    with _measuring(encoder.subsampling, measured, covariance):
        prepared = [encoder.prepare(b, torch.full((len(b),), b.shape[1])) for b in batches]
    yield measured
    shared, rows = [item[0] for item in prepared], [item[1] for item in prepared]
    positions = _position_moments(spec.encoder.width)
    for part in (f"layers.{index}" for index in range(spec.encoder.layers)):
        measured = Measured(part, weights.part(part))
        with _measuring(layer, measured, covariance), fast_products():
            rows = [layer(*inputs, batch)[0] for inputs, batch in zip(shared, rows, strict=True)]
        measured.moments |= {f"{part}.attention.{name}": m for name, m in positions.items()}
        yield measured
    measured = Measured("head", weights.part("head"))
    with _measuring(encoder.head, measured, covariance):
        encoded = through_head(encoder, spec, rows[0])[:DECODED_FRAMES, 0]
        for batch in rows[1:]:
            through_head(encoder, spec, batch)
    yield measured
    window = spec.encoder.subsampled(batches[0].shape[1])
    yield _measure_decoder(weights, encoded, window)


def _measure_decoder(weights: FoldedWeights, encoded: Tensor, window: int) -> Measured:
    """What the head's decoder network, if it has one, sees as it decodes some encoder frames.

    encoded: [frames, width], of which each run of `window` frames was encoded on its own.
    """
    head, measured = head_for(weights.spec.head), Measured("decoder", weights.part("decoder"))
    with torch.device("meta"):
        if (network := head.decoder_network()) is None:
            return measured
        roles = list(network.requires_grad_(False).examples(1))

    def step(feed: Tensors) -> Tensors:
        outputs = network(*(torch.from_numpy(feed[role]) for role in roles))
        return {role: t.numpy() for role, t in zip(network.output_roles(), outputs, strict=True)}

    with _measuring(network, measured, covariance=False):
        for piece in [encoded] if head.has_times else encoded.split(window):
            head.open_decoder({head.decoder_role: step}).feed(piece.numpy())
    return measured
