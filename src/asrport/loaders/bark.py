"""Unpacks `model.bark` into a transformers folder, with the source's own `bark_loader.py`."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

from asrport.contract.recipe import Recipe, SourceRef
from asrport.errors import SourceError
from asrport.loaders.checkpoint import Checkpoint, Request, SourceFormat
from asrport.loaders.pretrained.families import PROCESSOR_FILES, WEIGHTS
from asrport.loaders.pretrained.folder import Pretrained
from asrport.loaders.source import Source, open_repo, open_source
from asrport.support.cache import Cache

PACKED_WEIGHTS, LOADER = "model.bark", "bark_loader.py"


class Bark(SourceFormat):
    """Underdog Bark's packed weights, which only its own code can read."""

    expects = PACKED_WEIGHTS

    def recognizes(self, source: Source, recipe: Recipe) -> bool:
        return PACKED_WEIGHTS in source.names

    def read(self, source: Source, request: Request) -> Checkpoint:
        if not request.trusted:
            raise SourceError(
                f"Unpacking {source.name} runs its {LOADER}, and this is not the commit that the "
                "bark recipe pins. Read that file, then pass --trust-remote-code."
            )
        folder = _unpacked(source, _processor(source, request.recipe.source), request.cache)
        unpacked = replace(open_source(str(folder)), name=source.name)
        return replace(Pretrained().read(unpacked, request), format="bark")


def _processor(source: Source, wanted: SourceRef) -> Source:
    """Where the tokenizer, the generation config and the feature extractor come from."""
    if source.repo is None and "tokenizer.json" in source.names:
        return source
    if wanted.processor is None:
        raise SourceError(f"{source.name} has no tokenizer. Use `asrport export bark --source`.")
    return source.borrow(open_repo(wanted.processor, wanted.processor_revision))


def _unpacked(source: Source, processor: Source, cache: Cache) -> Path:
    loader, packed = source.use(LOADER), source.use(PACKED_WEIGHTS)
    borrowed = [processor.use(name) for name in PROCESSOR_FILES if name in processor.names]

    def unpack(folder: Path) -> None:
        import torch
        from safetensors.torch import save_file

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

    return cache.folder("bark", source.hashes, unpack)
