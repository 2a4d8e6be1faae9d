"""The weight formats, and saving a part's weights in them."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from asrport.variants.formats.blocks import BlockWeight
from asrport.variants.formats.coded import CodedWeight, FiveLevelWeight
from asrport.variants.formats.format import StoredWeights, WeightFormat
from asrport.variants.formats.int8 import Int8Weight

FORMATS: tuple[type[WeightFormat], ...] = (Int8Weight, CodedWeight, FiveLevelWeight, BlockWeight)


def save_stored(stored: StoredWeights, path: Path) -> None:
    """Writes one safetensors file, whose metadata gives each weight's format and its numbers."""
    arrays = dict(stored.plain)
    index: dict[str, dict[str, Any]] = {}
    for name, weight in stored.encoded.items():
        index[name] = {"format": type(weight).__name__, "numbers": {}}
        for field in fields(weight):
            if isinstance(value := getattr(weight, field.name), np.ndarray):
                arrays[f"{name}/{field.name}"] = value
            else:
                index[name]["numbers"][field.name] = value
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    save_file(contiguous, path, {"index": json.dumps(index)})


def load_stored(path: Path) -> StoredWeights:
    """Reads what `save_stored` wrote."""
    with safe_open(path, "np") as file:
        index = json.loads(file.metadata()["index"])
    arrays, formats = load_file(path), {kind.__name__: kind for kind in FORMATS}
    encoded = {}
    for name, entry in index.items():
        kind = formats[entry["format"]]
        stored_as_arrays = (f.name for f in fields(kind) if f.name not in entry["numbers"])
        own = {field: arrays.pop(f"{name}/{field}") for field in stored_as_arrays}
        encoded[name] = kind(**own, **entry["numbers"])
    return StoredWeights(arrays, encoded)
