"""Writes a variant's graphs: skeletons in a layout's ports, given that variant's weights."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from asrport.contract.graph import GraphSpec
from asrport.contract.manifest import Quantization, VariantRecord
from asrport.export.calibration import Calibration
from asrport.export.folding import FoldedWeights
from asrport.export.quantizing import quantize_encoder
from asrport.export.saving import MAX_FILE_BYTES, save_graph, weight_bytes
from asrport.export.skeletons import Skeletons
from asrport.layouts.adapter import adapt
from asrport.layouts.layout import Layout, Target
from asrport.support.editing import is_weight
from asrport.variants import fp16
from asrport.variants.bind import bind
from asrport.variants.catalog import VARIANTS
from asrport.variants.formats.format import StoredWeights
from asrport.variants.lower import lower
from asrport.variants.pruning import narrow_skeleton
from asrport.variants.quantizers.allotting import ARITHMETIC_PROBE
from asrport.variants.quantizers.decoder import quantize_decoder


@dataclass(frozen=True)
class Derived:
    """What sets a variant apart from fp32. `encoder` and `decoder` are None if not quantized."""

    name: str
    encoder: StoredWeights | None
    decoder: StoredWeights | None
    fp32_scopes: list[str]
    sensitive_scopes: list[str]


def derive_variant(name: str, target: Target, calibration: Calibration) -> Derived:
    """Quantizes what the variant quantizes, and finds what its fp16 could not hold."""
    variant, encoder, decoder = VARIANTS[name], None, None
    scopes = fp16.overflowing_scopes(calibration.peaks()) if variant.half else []
    sensitive = []
    if variant.half and not variant.quantizer:  # rounded weights do far more harm than fp16 sums
        sensitive = fp16.sensitive_scopes(calibration.sensitivities(ARITHMETIC_PROBE))
    if variant.quantizer:
        quantizer = variant.quantizer(target.recipe)
        encoder = quantize_encoder(quantizer, calibration, calibration.cache, calibration.progress)
        if target.head.decoder_ports() and target.recipe.decoder_in(name) == "q8":
            decoder = quantize_decoder(*calibration.parts(["decoder"]))
    return Derived(name, encoder, decoder, scopes, sensitive)


def _weight_sizes(skeleton: ir.Model) -> dict[str, int]:
    return {
        str(value.name).removesuffix(".weight"): math.prod(value.shape.numpy())
        for value in skeleton.graph.inputs
        if is_weight(value) and value.shape
    }


def _quantization(skeleton: ir.Model, stored: StoredWeights) -> Quantization:
    in_source = sum(_weight_sizes(skeleton).values())
    narrow_skeleton(skeleton, stored.plain)
    sizes = _weight_sizes(skeleton)
    quantized = sum(sizes[name] for name in stored.encoded)
    bits = sum(sizes[name] * weight.bits_per_weight for name, weight in stored.encoded.items())
    kernels = Counter(tuple(w.kernel_settings().items()) for w in stored.encoded.values())
    kernel = dict(kernels.most_common(1)[0][0])
    return Quantization(
        bits=bits // quantized if bits % quantized == 0 else round(bits / quantized, 2),
        share=round(quantized / sum(sizes.values()), 4),
        block_size=kernel.get("block_size"),
        accuracy_level=kernel.get("accuracy_level"),
        dropped=round(1 - sum(sizes.values()) / in_source, 4),
    )


def _oldest_onnxruntime(derived: Derived) -> str:
    versions = {VARIANTS[derived.name].min_onnxruntime}
    for stored in filter(None, (derived.encoder, derived.decoder)):
        versions |= {weight.min_onnxruntime for weight in stored.encoded.values()}
    return max(versions, key=lambda text: [*map(int, text.split("."))])


@dataclass(frozen=True)
class GraphWriter:
    """Writes graphs under `folder`."""

    folder: Path
    target: Target
    layout: Layout
    skeletons: Skeletons
    weights: FoldedWeights

    def _save(self, model: ir.Model, stored: StoredWeights | None, graph: GraphSpec) -> list[str]:
        if stored:
            model, arrays = lower(model, stored)
            bind(model, arrays.__getitem__)
        else:
            bind(model, self.weights.read)
        layout = self.layout
        embedded = layout.embeds_weights and weight_bytes(model) < MAX_FILE_BYTES
        shard_bytes = self.target.recipe.max_shard_bytes or MAX_FILE_BYTES
        data = save_graph(
            model,
            self.folder / graph.path,
            None if embedded else layout.data_suffix,
            shard_bytes if layout.reads_shards else None,
        )
        return [graph.path, *(path.relative_to(self.folder).as_posix() for path in data)]

    def write(self, derived: Derived) -> VariantRecord:
        """Writes the encoder and any decoder graphs, and returns their entry for the manifest."""
        variant = VARIANTS[derived.name]
        encoder_graph, *decoder_graphs = self.layout.graphs(self.target, derived.name)
        encoder = adapt(
            self.skeletons.encoder(),
            encoder_graph,
            self.target.recipe.skip_padding,
            self.layout.padding_frame(self.target),
        )
        if variant.half:
            encoder = fp16.to_fp16(encoder, derived.fp32_scopes, derived.sensitive_scopes)
        encoder.metadata_props.update(self.layout.metadata(self.target))
        files = self._save(encoder, derived.encoder, encoder_graph)
        for graph in decoder_graphs:
            repair = self.layout.prompt_repair(self.target)
            decoder = adapt(self.skeletons.decoder(), graph, prompt_repair=repair)
            decoder.metadata_props.update(self.layout.metadata(self.target))
            files += self._save(decoder, derived.decoder, graph)
        decoder_precision = "q8" if derived.decoder else "fp32"
        return VariantRecord(
            description=variant.description,
            advice=variant.advice,
            files=files,
            bytes=sum((self.folder / file).stat().st_size for file in files),
            min_onnxruntime=_oldest_onnxruntime(derived),
            decoder=decoder_precision if decoder_graphs else None,
            quantization=(
                _quantization(self.skeletons.encoder(), derived.encoder)
                if derived.encoder
                else None
            ),
            fp32_scopes=derived.fp32_scopes,
        )
