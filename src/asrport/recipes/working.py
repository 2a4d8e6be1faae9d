"""What an export and a repeated validation share: their workspace, their source and their clips."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from asrport.artifacts import pages
from asrport.artifacts.staging import Staging, staging
from asrport.client.graphs import prompt_language
from asrport.contract.manifest import Bundle
from asrport.contract.recipe import Recipe
from asrport.errors import AudioError, BundleError, GateError, HubError, OptionError, SourceError
from asrport.loaders.catalog import read_checkpoint, unchanging
from asrport.loaders.checkpoint import Checkpoint, Request
from asrport.loaders.source import Source, open_source
from asrport.recipes.resolve import is_pinned
from asrport.speech.clips import ClipSet
from asrport.speech.sets import HUB_PREFIX, readable_clips
from asrport.support.cache import Cache, open_cache
from asrport.support.garbage import collecting_rarely
from asrport.support.progress import Progress


@contextmanager
def workspace(destination: Path) -> Iterator[tuple[Staging, Cache]]:
    """A folder to build in and the cache. A disk error becomes a BundleError."""
    try:
        with collecting_rarely(), staging(destination) as stage, open_cache() as cache:
            yield stage, cache
    except SafetensorError as error:  # what it raises when the cache's disk is full
        raise BundleError(f"{error}. No earlier bundle was changed.") from None
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise BundleError(
            f"{error.strerror or error}{place}. No earlier bundle was changed."
        ) from None


@contextmanager
def opened_source(
    recipe: Recipe, cache: Cache, trust_remote_code: bool, hashes_early: bool = True
) -> Iterator[tuple[Source, Checkpoint]]:
    """A recipe's source and its settings. Fails if a file of it changes before the block ends."""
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
    with unchanging(source, cache):
        checkpoint = read_checkpoint(source, Request(recipe, cache, trusted))
        if table := checkpoint.spec.language_table:
            prompt_language(table, recipe.language)
        elif recipe.language:
            raise OptionError("This model takes no language prompt: drop --language.")
        yield source, checkpoint


def chosen_clips(
    location: str | Path | None, recipe: Recipe, cache: Cache, progress: Progress
) -> ClipSet | None:
    """The user's clips, else the recipe's. None leaves the built-in ones."""
    if location is not None:
        return readable_clips(location, cache.scratch, progress)
    if recipe.clips is None:
        return None
    try:
        return readable_clips(recipe.clips, cache.scratch, progress)
    except (AudioError, HubError) as error:
        if not recipe.clips.startswith(HUB_PREFIX):
            raise
        progress.note(f"{error} Going on with the built-in clips.")
        return None


def unless_failed(bundle: Bundle) -> Bundle:
    """Returns the bundle, or raises GateError with the gates that it failed."""
    report = bundle.manifest.validation
    if report and report.all_failures:
        lines = "".join(f"\n  {failure}" for failure in report.all_failures)
        where = bundle.folder / pages.REPORT
        message = f"Validation failed:{lines}\nThe bundle is marked as failed. See {where}"
        raise GateError(message, bundle.folder)
    return bundle
