"""From what the user typed to a recipe. Nothing here downloads, so mistakes surface at once."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import tomli_w
from pydantic import ValidationError

from asrport.contract.recipe import Recipe, describe_invalid
from asrport.contract.source import Provenance, local_name
from asrport.contract.variants import VARIANTS
from asrport.errors import OptionError
from asrport.layouts.catalog import LAYOUTS

_BUILT_IN = Path(__file__).parent / "builtin"
MAX_RECIPE_BYTES = 10**6


class RecipeOptions(TypedDict, total=False):
    """Each overrides the recipe's own value, unless it is None."""

    source: str | Path | None
    rev: str | None
    variants: str | Sequence[str] | None
    decoder: Literal["fp32", "q8"] | None
    head: Literal["ctc", "transducer"] | None
    context: tuple[int, int] | None
    layout: str | None
    fixed_frames: int | None
    batch_size: int | None
    skip_padding: bool | None
    streaming: bool | None
    max_shard_bytes: int | None
    demo: bool | None


def _validated(data: dict[str, Any], subject: object) -> Recipe:
    try:
        return Recipe.model_validate(data)
    except ValidationError as error:
        raise OptionError(f"{subject}: {describe_invalid(error)}.") from None


def read_recipe(path: Path) -> Recipe:
    """Paths in a recipe are relative to it."""
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise OptionError("it is over the limit of 1 MB")
        data = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot read the recipe {path} as UTF-8 TOML: {error}") from None
    recipe = _validated({"name": path.stem} | data, path)

    def located(text: str | None) -> str | None:
        return str(path.parent / text) if text and (path.parent / text).exists() else text

    source = recipe.source.model_copy(update={"location": located(recipe.source.location)})
    return recipe.model_copy(update={"source": source, "clips": located(recipe.clips)})


def list_recipes() -> dict[str, Recipe]:
    return {path.stem: read_recipe(path) for path in sorted(_BUILT_IN.glob("*.toml"))}


def is_pinned(repo: str | None, revision: str | None) -> bool:
    """Only our own recipes vouch for a commit's code: anyone can write one that pins theirs."""
    pins = {(recipe.source.location, recipe.source.revision) for recipe in list_recipes().values()}
    return revision is not None and (repo, revision) in pins


def _base_recipe(model: str | Path | Recipe) -> Recipe:
    if isinstance(model, Recipe):
        return model
    if isinstance(model, str) and (recipe := list_recipes().get(model)):
        # That line is for the list of recipes: on a card, options could make it untrue.
        return recipe.model_copy(update={"description": ""})
    path = Path(model).expanduser()
    if path.suffix.lower() == ".toml":
        return read_recipe(path)
    name = re.sub(r"(?i)\.nemo$|\\", "", local_name(path)).lstrip(".")
    name = name.encode(errors="replace").decode() or "model"
    return _validated({"name": name, "source": {"location": str(model)}}, model)


def _variant_names(asked: str | Sequence[str], recipe: Recipe) -> list[str]:
    names = re.findall(r"[^,\s]+", (asked if isinstance(asked, str) else ",".join(asked)).lower())
    for name in names or [""]:
        if name not in (*VARIANTS, "all"):
            choices = ", ".join(VARIANTS)
            raise OptionError(f"Unknown variant {name!r}. Choose from {choices}, or all.")
    return [*names, *(recipe.all_variants if "all" in names else ())]


def _check_combination(recipe: Recipe) -> None:
    if recipe.layout not in LAYOUTS:
        raise OptionError(f"Unknown layout {recipe.layout}. Choose from {', '.join(LAYOUTS)}.")
    layout, fixed = LAYOUTS[recipe.layout], recipe.fixed_frames
    conflicts = {
        "--skip-padding needs --fixed-frames": recipe.skip_padding and not fixed,
        "--streaming has a window of its own: drop --fixed-frames": recipe.streaming and fixed,
        "--fixed-frames and --batch-size need the native layout": recipe.layout != "native"
        and (fixed or recipe.batch_size),
        f"{recipe.layout} reads no shards: drop --max-shard-size": recipe.max_shard_bytes
        and not layout.reads_shards,
        "--demo needs the native layout with a free length and batch size": recipe.demo
        and (recipe.layout != "native" or fixed or recipe.batch_size),
        "the demo page does not stream: drop --demo": recipe.demo and recipe.streaming,
        "the leading silence fills most of the fixed window": fixed
        and recipe.leading_silence_seconds > fixed / 200,
    }
    if found := [conflict for conflict, applies in conflicts.items() if applies]:
        raise OptionError(f"{'; '.join(found)}.")


def resolve_recipe(model: str | Path | Recipe, **options: Unpack[RecipeOptions]) -> Recipe:
    """`model` is a recipe's name or file, a Hub id, a folder or a `.nemo` file."""
    base = _base_recipe(model)
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    data, pin = base.model_dump(), base.source.revision
    if (location := str(given.pop("source", base.source.location))) != base.source.location:
        data["source"] |= {"location": location, "revision": None, "sha256": None}
        data["clips"] = pin = None
        if base.source.file and not Path(location, base.source.file).expanduser().exists():
            data["source"]["file"] = None
    if revision := given.pop("rev", None):
        # Spelt out, the pin cannot be mistaken for a branch or tag that has its short name.
        is_short_pin = pin and len(revision) >= 7 and pin.startswith(revision.lower())
        data["source"]["revision"] = pin if is_short_pin else revision
    if given.get("streaming") or given.get("layout", "native") != "native":
        data |= {"fixed_frames": None, "batch_size": None, "skip_padding": False}
    names = _variant_names(given.pop("variants", base.variants), base)
    data["variants"] = [name for name in VARIANTS if name in names]
    recipe = _validated(data | given, "Wrong option")
    _check_combination(recipe)
    return recipe


def as_recorded(recipe: Recipe, source: Provenance) -> Recipe:
    """Pinned to what was used, completed from the source's card, and free of local paths."""
    archives = [name for name in source.files if name.lower().endswith(".nemo")]
    pinned: dict[str, Any] = {"location": source.repo or source.name, "revision": source.revision}
    if archives:
        pinned |= {"file": archives[0], "sha256": source.files[archives[0]]}
    update = {
        "source": recipe.source.model_copy(update=pinned),
        "license": source.license or recipe.license,
        "languages": recipe.languages or source.languages,
        "clips": recipe.clips if recipe.clips and recipe.clips.startswith("hf://") else None,
    }
    return recipe.model_copy(update=update)


def recipe_toml(recipe: Recipe) -> bytes:
    return tomli_w.dumps(recipe.model_dump(mode="json", exclude_none=True)).encode()
