"""Saves a graph, streaming its weights into it or into data files beside it."""

from pathlib import Path

import onnx_ir as ir

from asrport.contract.graph import IR_VERSION

# Under protobuf's limit for one file, and under Chrome's for one ArrayBuffer.
MAX_FILE_BYTES = 2 * 10**9
# Shape inference reads small constants, and cannot reach them in a data file.
MIN_EXTERNAL_BYTES = 1024


def weight_bytes(model: ir.Model) -> int:
    """The size of a model's initializers."""
    return sum(v.const_value.nbytes for v in model.graph.initializers.values() if v.const_value)


def save_graph(
    model: ir.Model, path: Path, data_suffix: str | None, max_shard_bytes: int | None = None
) -> list[Path]:
    """Saves a graph, and returns its data files: `_data`, `_data_1` and so on, or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    model.ir_version, model.producer_name, model.producer_version = IR_VERSION, "asrport", None
    shards: list[list[tuple[ir.Value, ir.TensorProtocol]]] = []
    filled = 0
    for value in model.graph.initializers.values() if data_suffix else ():
        tensor = value.const_value
        if tensor is not None and tensor.nbytes >= MIN_EXTERNAL_BYTES:
            if not shards or (max_shard_bytes and filled + tensor.nbytes > max_shard_bytes):
                shards.append([])
                filled = 0
            shards[-1].append((value, tensor))
            filled += tensor.nbytes
    names = [f"{path.name}{data_suffix}{f'_{i}' if i else ''}" for i in range(len(shards))]
    for name, shard in zip(names, shards, strict=True):
        tensors = [tensor for _, tensor in shard]
        written = ir.external_data.convert_tensors_to_external(tensors, path.parent, name)
        for (value, _), external in zip(shard, written, strict=True):
            value.const_value = external
    ir.save(model, path)
    return [path.with_name(name) for name in names]
