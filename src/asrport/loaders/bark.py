"""Unpacks `model.bark` into a transformers folder, with the source's own `bark_loader.py`."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file

from asrport.cache import Cache
from asrport.errors import SourceError
from asrport.loaders.checkpoint import Checkpoint, Context
from asrport.loaders.pretrained import PROCESSOR_FILES, WEIGHTS, read_pretrained
from asrport.loaders.source import Source, open_source

PACKED_WEIGHTS, LOADER = "model.bark", "bark_loader.py"


def read_bark(
    source: Source, processor: Source, cache: Cache, head: str | None, context: Context | None
) -> Checkpoint:
    """Runs the source's code: the caller has decided that it is trusted.

    `processor` has the tokenizer, the generation config and the feature extractor.
    """
    loader, packed = source.use(LOADER), source.use(PACKED_WEIGHTS)
    borrowed = [processor.use(name) for name in PROCESSOR_FILES if name in processor.names]
    source.hashing |= processor.hashing

    def unpack(folder: Path) -> None:
        try:
            state, config = runpy.run_path(str(loader))["load_state_dict"](str(packed))
            # Copied one by one, since safetensors refuses tensors that share their storage.
            for name in state:
                state[name] = torch.as_tensor(state[name]).contiguous().clone()
            settings = json.dumps({"model_type": "parakeet_tdt", **config}, indent=2)
        except Exception as error:  # someone else's code can raise anything
            raise SourceError(
                f"{LOADER} could not unpack {PACKED_WEIGHTS} ({type(error).__name__}: {error}). "
                "The file may be truncated, or from another version of the loader."
            ) from None
        save_file(state, folder / WEIGHTS, {"format": "pt"})
        (folder / "config.json").write_text(settings, "utf-8")
        for path in borrowed:
            shutil.copyfile(path, folder / path.name)

    unpacked = open_source(str(cache.folder("bark", source.hashes, unpack)))
    unpacked.name = source.name
    return replace(read_pretrained(unpacked, head, context), format="bark")
