"""Says what a source is, and what can be made from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from asrport.contract.model import ModelSpec
from asrport.contract.recipe import Recipe
from asrport.errors import OptionError
from asrport.layouts.catalog import LAYOUTS, layout_for
from asrport.layouts.layout import Target
from asrport.recipes.resolve import RecipeOptions, resolve_recipe
from asrport.recipes.working import opened_source
from asrport.support.cache import open_cache
from asrport.support.garbage import collecting_rarely


@dataclass(frozen=True)
class Inspection:
    """A source's settings. `exports` maps each kind of export to why it is refused, or to None."""

    name: str
    format: str
    spec: ModelSpec
    parameters: int
    heads: tuple[str, ...]
    contexts: tuple[tuple[int, ...], ...]
    exports: dict[str, str | None]


def inspect_source(
    model: str | Path | Recipe, *, trust_remote_code: bool = False, **options: Unpack[RecipeOptions]
) -> Inspection:
    """Reads a source's settings. Weights are fetched only where they share a file with those."""
    recipe = resolve_recipe(model, **options)
    with (
        collecting_rarely(),
        open_cache() as cache,
        opened_source(recipe, cache, trust_remote_code, hashes_early=False) as opened,
    ):
        source, checkpoint = opened
    kinds: dict[str, dict[str, object]] = {
        f"--layout {name}": {"layout": name, "streaming": layout.only_streams}
        for name, layout in LAYOUTS.items()
    }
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
