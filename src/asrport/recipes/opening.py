"""Opens a recipe's source, and says what can be made from it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from asrport.cache import Cache, open_cache
from asrport.contract.model import ModelSpec
from asrport.contract.recipe import Recipe
from asrport.errors import OptionError, SourceError
from asrport.layouts.catalog import LAYOUTS, layout_for
from asrport.layouts.layout import Target
from asrport.loaders.checkpoint import Checkpoint
from asrport.loaders.detect import read_checkpoint
from asrport.loaders.source import Source, open_source
from asrport.recipes.resolve import RecipeOptions, is_pinned, resolve_recipe


def open_checkpoint(
    recipe: Recipe, cache: Cache, trust_remote_code: bool, hashes_early: bool = True
) -> tuple[Source, Checkpoint]:
    """The recipe's front-end conventions are applied to the checkpoint's spec."""
    wanted = recipe.source
    is_local = Path(wanted.location).expanduser().exists()
    trusted = trust_remote_code or (not is_local and is_pinned(wanted.location, wanted.revision))
    source = open_source(wanted.location, wanted.revision)
    source.hashes_early = hashes_early
    if trusted and not trust_remote_code and source.revision != wanted.revision:
        raise SourceError(
            f"The Hub answered with commit {source.revision}, not the pinned {wanted.revision}. "
            "To use that one, pass it as --rev, with --trust-remote-code if it has code."
        )
    checkpoint = read_checkpoint(source, recipe, cache, trusted)
    features = replace(
        checkpoint.spec.features,
        pad_mode=recipe.pad_mode,
        leading_silence_seconds=recipe.leading_silence_seconds,
    )
    return source, replace(checkpoint, spec=replace(checkpoint.spec, features=features))


@dataclass(frozen=True)
class Inspection:
    """`exports` maps the options of each kind of export to why it is refused, or to None."""

    name: str
    format: str
    spec: ModelSpec
    parameters: int
    heads: tuple[str, ...]
    contexts: tuple[tuple[int, int], ...]
    exports: dict[str, str | None]


def inspect_source(
    model: str | Path | Recipe, *, trust_remote_code: bool = False, **options: Unpack[RecipeOptions]
) -> Inspection:
    """Reads a source's settings. Weights are fetched only where they share a file with those."""
    recipe = resolve_recipe(model, **options)
    with open_cache() as cache:
        source, checkpoint = open_checkpoint(recipe, cache, trust_remote_code, hashes_early=False)
    kinds: dict[str, dict[str, object]] = {f"--layout {name}": {"layout": name} for name in LAYOUTS}
    kinds |= {"--fixed-frames N": {"fixed_frames": 2005}, "--streaming": {"streaming": True}}
    exports: dict[str, str | None] = {}
    for label, settings in kinds.items():
        plain = Recipe(name=recipe.name, source=recipe.source).model_copy(update=settings)
        try:
            layout_for(Target(checkpoint.spec, checkpoint.vocabulary, plain))
            exports[label] = None
        except OptionError as refusal:
            exports[label] = str(refusal)
    return Inspection(
        source.name,
        checkpoint.format,
        checkpoint.spec,
        checkpoint.parameters,
        checkpoint.heads,
        checkpoint.contexts,
        exports,
    )
