"""The cached step that traces a model's graphs, without their weights."""

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from asrport.contract.model import ModelSpec
from asrport.heads.catalog import head_for
from asrport.support.cache import Cache
from asrport.support.progress import Progress

_ENCODER, _DECODER = "encoder.onnx", "decoder.onnx"


@dataclass(frozen=True)
class Skeletons:
    """Traced graphs whose weights are still inputs. Each call gives a copy, to edit in place."""

    folder: Path

    def encoder(self) -> ir.Model:
        """From features to the head's projection."""
        return ir.load(self.folder / _ENCODER)

    def decoder(self) -> ir.Model:
        """The head's decoder, if it has one."""
        return ir.load(self.folder / _DECODER)


def trace_skeletons(
    spec: ModelSpec, streaming: bool, cache: Cache, progress: Progress
) -> Skeletons:
    """Traces the encoder and the decoder. Models of one shape share the result."""

    def build(folder: Path) -> None:
        with progress.step("Tracing the encoder"):
            from asrport.export.trace import trace_decoder, trace_encoder  # slow to import

            ir.save(trace_encoder(spec, streaming), folder / _ENCODER)
        if network := head_for(spec.head).decoder_network():
            with progress.step("Tracing the decoder"):
                ir.save(trace_decoder(network), folder / _DECODER)

    key = [spec.encoder, spec.head, spec.prompt, spec.features.mel_bins, streaming]
    return Skeletons(cache.folder("trace", key, build))
