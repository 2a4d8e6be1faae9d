"""Writes each variant's graphs."""

import math
from pathlib import Path

import onnx_ir as ir

from asrport.artifacts.graphs import MAX_FILE_BYTES, save_graph, weight_bytes
from asrport.contract.graph import GraphSpec
from asrport.contract.manifest import Quantization, VariantRecord
from asrport.contract.variants import Q8_DECODER_ONNXRUNTIME, VARIANTS
from asrport.contract.weights import Tensors
from asrport.editing import is_weight
from asrport.layouts.adapter import adapt
from asrport.layouts.layout import Layout, Target
from asrport.progress import Progress
from asrport.recipes.skeletons import Skeletons
from asrport.recipes.weights import VariantWeights
from asrport.variants import blocks, fp16
from asrport.variants.bind import bind
from asrport.variants.lower import block_format, lower


def _quantization(skeleton: ir.Model, stored: Tensors) -> Quantization:
    sizes = {
        str(value.name): math.prod(value.shape.numpy())
        for value in skeleton.graph.inputs
        if is_weight(value) and value.shape
    }
    share = sum(size for name, size in sizes.items() if name not in stored) / sum(sizes.values())
    blocked = [name.removesuffix(".packed") for name in stored if name.endswith(".packed")]
    if blocked:
        return Quantization(share=round(share, 4), **block_format(stored, blocked[0]))
    return Quantization(bits=8, share=round(share, 4), block_size=None, accuracy_level=None)


class GraphWriter:
    def __init__(
        self,
        folder: Path,
        target: Target,
        layout: Layout,
        weights: VariantWeights,
        skeletons: Skeletons,
        progress: Progress,
    ) -> None:
        self.folder, self.target, self.layout = folder, target, layout
        self.weights, self.skeletons, self.progress = weights, skeletons, progress
        self.data_files: dict[str, int] = {}

    def _save(self, model: ir.Model, graph: GraphSpec) -> list[str]:
        layout = self.layout
        embedded = layout.embeds_weights and weight_bytes(model) < MAX_FILE_BYTES
        shard_bytes = self.target.recipe.max_shard_bytes or MAX_FILE_BYTES
        data = save_graph(
            model,
            self.folder / graph.path,
            None if embedded else layout.data_suffix,
            shard_bytes if layout.reads_shards else None,
        )
        self.data_files[graph.path] = len(data)
        return [graph.path, *(path.relative_to(self.folder).as_posix() for path in data)]

    def write(self, name: str) -> VariantRecord:
        variant, recipe, weights = VARIANTS[name], self.target.recipe, self.weights
        encoder, *decoders = self.layout.graphs(self.target, name)
        skeleton = self.skeletons.load("encoder")
        scopes = fp16.overflowing_scopes(weights.peaks()) if variant.half else []
        stored = weights.quantized(variant.quantizer) if variant.quantizer else None
        decoder = ((recipe.decoder or "q8") if stored else "fp32") if decoders else None
        stored_decoder = (
            blocks.quantize_decoder(weights.part("decoder")) if decoder == "q8" else None
        )
        models = [(encoder, adapt(skeleton, encoder, recipe.skip_padding), stored)]
        models += [
            (graph, adapt(self.skeletons.load("decoder"), graph), stored_decoder)
            for graph in decoders
        ]
        files = []
        with self.progress.step(f"Writing {name}"):
            for graph, model, tensors in models:
                if graph is encoder and variant.half:
                    model = fp16.to_fp16(model, scopes)
                if graph is encoder and self.layout.metadata:
                    model.metadata_props.update(self.layout.metadata(self.target))
                model = lower(model, tensors) if tensors else model
                files += self._save(
                    bind(model, tensors.__getitem__ if tensors else weights.read), graph
                )
        versions = [variant.min_onnxruntime, *[Q8_DECODER_ONNXRUNTIME] * (decoder == "q8")]
        return VariantRecord(
            files=files,
            bytes=sum((self.folder / file).stat().st_size for file in files),
            min_onnxruntime=max(versions, key=lambda text: [*map(int, text.split("."))]),
            decoder=decoder,
            quantization=_quantization(self.skeletons.load("encoder"), stored) if stored else None,
            fp32_scopes=scopes,
        )
