"""From what the user typed to a recipe. Nothing here downloads, so mistakes surface at once."""

import re
import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from pydantic import ValidationError

from asrport.contract.manifest import Manifest
from asrport.contract.recipe import Gates, Recipe, Settings, SourceRef, describe_invalid
from asrport.contract.source import Provenance, local_name
from asrport.errors import OptionError
from asrport.layouts.catalog import LAYOUTS
from asrport.layouts.layout import Layout
from asrport.variants.catalog import VARIANTS

_BUILT_IN = Path(__file__).parent / "builtin"
MAX_RECIPE_BYTES = 10**6


class RecipeOptions(TypedDict, total=False):
    """The options that override a recipe. None leaves the recipe's own value."""

    source: str | Path | None
    rev: str | None
    tokenizer: str | Path | None
    variants: str | Sequence[str] | None
    decoder: Literal["fp32", "q8"] | None
    bits: float | None
    head: str | None
    context: tuple[int, ...] | None
    layout: str | None
    fixed_frames: int | None
    batch_size: int | None
    skip_padding: bool | None
    streaming: bool | None
    max_shard_bytes: int | None
    demo: bool | None
    language: str | None


def _validated(data: dict[str, Any], subject: object) -> Recipe:
    try:
        return Recipe.model_validate(data)
    except ValidationError as error:
        raise OptionError(f"{subject}: {describe_invalid(error)}.") from None


def read_recipe(path: Path) -> Recipe:
    """Reads a TOML recipe. Paths in it are relative to it."""
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise OptionError("it is over the limit of 1 MB")
        data = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot read the recipe {path} as UTF-8 TOML: {error}") from None
    recipe = _validated({"name": path.stem} | data, path)

    def located(text: str | None) -> str | None:
        return str(path.parent / text) if text and (path.parent / text).exists() else text

    source = recipe.source.model_copy(
        update={
            "location": located(recipe.source.location),
            "tokenizer": located(recipe.source.tokenizer),
        }
    )
    return recipe.model_copy(update={"source": source, "clips": located(recipe.clips)})


def list_recipes() -> dict[str, Recipe]:
    """The built-in recipes, by name."""
    return {path.stem: read_recipe(path) for path in sorted(_BUILT_IN.glob("*.toml"))}


def is_pinned(repo: str, revision: str | None) -> bool:
    """Whether one of our recipes vouches for this commit's code. Anyone could pin their own."""
    return revision is not None and _is_built_in(SourceRef(location=repo, revision=revision))


def _is_built_in(source: SourceRef) -> bool:
    """Whether this is the very model that one of our own recipes describes."""
    pins = [(r.source.location, r.source.revision) for r in list_recipes().values()]
    return (source.location, source.revision) in pins


def _base_recipe(model: str | Path | Recipe) -> Recipe:
    if isinstance(model, Recipe):
        return model
    if isinstance(model, str) and (recipe := list_recipes().get(model)):
        # That line is for the list of recipes: on a card, options could make it untrue.
        return recipe.model_copy(update={"description": ""})
    path = Path(model).expanduser()
    if path.suffix.lower() == ".toml":
        return read_recipe(path)
    name = re.sub(r"(?i)\.(nemo|ckpt)$|\\", "", local_name(path)).lstrip(".")
    name = name.encode(errors="replace").decode() or "model"
    return _validated({"name": name, "source": {"location": str(model)}}, model)


def _variant_names(asked: str | Sequence[str], recipe: Recipe) -> list[str]:
    names = re.findall(r"[^,\s]+", (asked if isinstance(asked, str) else ",".join(asked)).lower())
    tables = [recipe.decoder, *(table for _, table in recipe.gates)]
    in_tables = [name for table in tables if isinstance(table, dict) for name in table]
    everything = recipe.all_variants or list(VARIANTS)
    for name in [*(names or [""]), *in_tables, *everything]:
        if name not in (*VARIANTS, "all"):
            choices = ", ".join(VARIANTS)
            raise OptionError(f"Unknown variant {name!r}. Choose from {choices}, or all.")
    return [*names, *(everything if "all" in names else ())]


def _layout(name: str) -> Layout:
    if name not in LAYOUTS:
        raise OptionError(f"Unknown layout {name}. Choose from {', '.join(LAYOUTS)}.")
    return LAYOUTS[name]


def _check_combination(recipe: Recipe) -> None:
    layout, fixed = _layout(recipe.layout), recipe.fixed_frames
    conflicts = {
        "--bits is for compact: add it to --variants": recipe.bits
        and "compact" not in recipe.variants,
        "--skip-padding needs --fixed-frames": recipe.skip_padding and not fixed,
        "--streaming has a window of its own: drop --fixed-frames": recipe.streaming and fixed,
        "--fixed-frames and --batch-size need the native layout": not layout.is_native
        and (fixed or recipe.batch_size),
        f"{recipe.layout} reads no shards: drop --max-shard-size": recipe.max_shard_bytes
        and not layout.reads_shards,
        "--demo needs the native layout with a free length and batch size": recipe.demo
        and (not layout.is_native or fixed or recipe.batch_size),
        "the demo page does not stream: drop --demo": recipe.demo and recipe.streaming,
        "the leading silence fills most of the fixed window": fixed
        and recipe.leading_silence_seconds > fixed / 200,
    }
    if found := [conflict for conflict, applies in conflicts.items() if applies]:
        raise OptionError(f"{'; '.join(found)}.")


def resolve_recipe(model: str | Path | Recipe, **options: Unpack[RecipeOptions]) -> Recipe:
    """The recipe for `model`: a recipe's name or file, a Hub id, a folder or a NeMo file."""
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
    if tokenizer := given.pop("tokenizer", None):
        data["source"]["tokenizer"] = str(tokenizer)
    if _is_built_in(base.source) and not _is_built_in(SourceRef(**data["source"])):
        # Those are facts about the pinned model. Another revision may have other terms.
        data |= {"license": None, "attribution": ()}
    if given.get("streaming") or ("layout" in given and not _layout(given["layout"]).is_native):
        data |= {"fixed_frames": None, "batch_size": None, "skip_padding": False}
    names = _variant_names(given.pop("variants", base.variants), base)
    data["variants"] = [name for name in VARIANTS if name in names]
    recipe = _validated(data | given, "Wrong option")
    _check_combination(recipe)
    return recipe


def as_recorded(recipe: Recipe, source: Provenance) -> Recipe:
    """The recipe pinned to what was used, completed from the source's card, without local paths."""
    archives = [name for name in source.files if name.lower().endswith(".nemo")]
    if recipe.source.tokenizer:  # such an archive only lent its tokenizer
        archives = []
    pinned: dict[str, Any] = {
        "location": source.repo or source.name,
        "revision": source.revision,
        "tokenizer": None,
    }
    if archives:
        pinned |= {"file": archives[0], "sha256": source.files[archives[0]]}
    update = {
        "source": recipe.source.model_copy(update=pinned),
        "license": source.license or recipe.license,
        "languages": recipe.languages or source.languages,
        "clips": recipe.clips if recipe.clips and recipe.clips.startswith("hf://") else None,
    }
    return recipe.model_copy(update=update)


def with_variants(recipe: Recipe, names: Collection[str]) -> Recipe:
    """The recipe with these variants too."""
    variants = tuple(name for name in VARIANTS if name in recipe.variants or name in names)
    return recipe.model_copy(update={"variants": variants})


def recorded_recipe(manifest: Manifest) -> Recipe:
    """The recipe that a bundle was made from, without any keys that a later release added."""

    def known(data: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
        return {key: value for key, value in data.items() if key in kind.model_fields}

    data = known(manifest.settings.model_dump(), Recipe)
    data["source"] = known(data.get("source", {}), SourceRef)
    data["gates"] = known(data.get("gates", {}), Gates)
    return _validated(data, "The bundle's recipe")
