"""The cached steps that trace a model's graphs, without their weights."""

from functools import partial
from pathlib import Path

import onnx_ir as ir

from asrport.cache import Cache
from asrport.contract.model import ModelSpec
from asrport.progress import Progress

_FILE = "skeleton.onnx"


class Skeletons:
    def __init__(self, spec: ModelSpec, streaming: bool, cache: Cache, progress: Progress) -> None:
        def build(part: str, folder: Path) -> None:
            with progress.step(f"Tracing the {part}"):
                from asrport.export.trace import trace_decoder, trace_encoder  # slow to import

                model = trace_encoder(spec, streaming) if part == "encoder" else trace_decoder(spec)
                ir.save(model, folder / _FILE)

        head = spec.head
        keys: dict[str, object] = {
            "encoder": [spec.encoder, spec.features.mel_bins, head.encoded_width, streaming]
        }
        if head.kind != "ctc":
            keys["decoder"] = head
        self._folders = {
            part: cache.folder("trace", key, partial(build, part)) for part, key in keys.items()
        }

    def load(self, part: str) -> ir.Model:
        """A fresh copy each time, since variants edit it in place."""
        return ir.load(self._folders[part] / _FILE)
