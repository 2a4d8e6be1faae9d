"""Recognises a transformers folder, without the seconds that importing transformers takes."""

import re

from asrport.contract.recipe import Recipe
from asrport.heads.catalog import HEADS
from asrport.loaders.checkpoint import Checkpoint, Request, SourceFormat
from asrport.loaders.pretrained.families import FAMILIES, WEIGHTS
from asrport.loaders.source import Source

_MODEL_TYPE = re.compile(r'"model_type"\s*:\s*"(\w+)"')


class Pretrained(SourceFormat):
    """A folder or repository that transformers wrote."""

    expects = f"config.json with {WEIGHTS}"

    def recognizes(self, source: Source, recipe: Recipe) -> bool:
        has_weights = any(name.startswith(WEIGHTS) for name in source.names)
        wants_archive = str(recipe.source.file).lower().endswith(".nemo")
        if "config.json" not in source.names or not has_weights or wants_archive:
            return False
        if not any(name.lower().endswith(".nemo") for name in source.names):
            return True
        # Where there is a `.nemo` too, that serves the heads and contexts that these files cannot.
        config = source.locate("config.json").read_text("utf-8", errors="replace")
        return any(
            recipe.head in (None, HEADS[family.head_kind].option)
            and (family.streams or recipe.context is None)
            for family in filter(None, map(FAMILIES.get, _MODEL_TYPE.findall(config)))
        )

    def read(self, source: Source, request: Request) -> Checkpoint:
        from asrport.loaders.pretrained.reader import read_folder

        return read_folder(source, request.recipe)
