"""Tells a source's format by its files, and hands it to that format's reader."""

import re

from asrport.cache import Cache
from asrport.contract.recipe import Recipe, SourceRef
from asrport.errors import SourceError
from asrport.loaders import nemo_archive
from asrport.loaders.checkpoint import Checkpoint
from asrport.loaders.source import Source, open_repo


def _archive_name(source: Source, wanted: SourceRef) -> str | None:
    archives = [name for name in source.names if name.lower().endswith(".nemo")]
    if wanted.file in archives:
        return wanted.file
    if len(archives) > 1:
        raise SourceError(
            f"{source.name} holds several archives: {', '.join(archives)}. "
            "Give the path of one, or name it as `file` in a recipe's [source]."
        )
    is_lone_file = source.names == [source.name]
    return archives[0] if archives else source.name if is_lone_file else None


def _is_transformers(source: Source, recipe: Recipe) -> bool:
    """Where a repository has a `.nemo` too, that serves what its transformers files cannot."""
    has_weights = any(name.startswith("model.safetensors") for name in source.names)
    if (
        "config.json" not in source.names
        or not has_weights
        or str(recipe.source.file).lower().endswith(".nemo")
    ):
        return False
    if not any(name.lower().endswith(".nemo") for name in source.names):
        return True
    kinds = {"ctc": "ctc", "transducer": "tdt|rnnt", None: "ctc|tdt|rnnt"}[recipe.head]
    config = source.locate("config.json").read_text("utf-8", errors="replace")
    return bool(re.search(f'"parakeet_({kinds})"', config)) and recipe.context is None


def _check_pins(source: Source, wanted: SourceRef) -> None:
    if wanted.file and wanted.file not in source.names:
        raise SourceError(f"{source.name} has no {wanted.file}, which the recipe names.")
    if wanted.file and wanted.sha256:
        source.use(wanted.file)
        if (found := source.hashes[wanted.file]) != wanted.sha256:
            raise SourceError(
                f"{wanted.file} has SHA256 {found}, and the recipe pins {wanted.sha256}. "
                "To export it all the same, pass it with --source."
            )


def read_checkpoint(source: Source, recipe: Recipe, cache: Cache, trusted: bool) -> Checkpoint:
    """The readers are imported late: each pulls in libraries that the others do not need."""
    wanted, choice = recipe.source, (recipe.head, recipe.context)
    _check_pins(source, wanted)
    if "model.bark" in source.names:
        if not trusted:
            raise SourceError(
                f"Unpacking {source.name} runs its bark_loader.py, and this is not the commit "
                "that the bark recipe pins. Read that file, then pass --trust-remote-code."
            )
        from asrport.loaders.bark import read_bark

        if source.repo is None and "tokenizer.json" in source.names:
            return read_bark(source, source, cache, *choice)
        if wanted.processor is None:
            raise SourceError(
                f"{source.name} has no tokenizer. Use `asrport export bark --source`."
            )
        processor = open_repo(wanted.processor, wanted.processor_revision)
        return read_bark(source, processor, cache, *choice)
    if _is_transformers(source, recipe):
        from asrport.loaders.pretrained import read_pretrained

        return read_pretrained(source, *choice)
    from asrport.loaders.nemo import read_nemo

    file = None if nemo_archive.CONFIG in source.names else _archive_name(source, wanted)
    if file is None and nemo_archive.CONFIG not in source.names:
        raise SourceError(
            f"{source.name} holds no checkpoint: expected a .nemo file, model_config.yaml, "
            "model.bark, or config.json with model.safetensors."
        )
    return read_nemo(nemo_archive.Archive(source, file), cache.scratch, recipe)
