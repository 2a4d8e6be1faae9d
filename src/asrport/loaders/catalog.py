"""The source formats, and opening a source in whichever one it has.

A format imports torch or transformers only where it uses them, so that `inspect` answers at once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from asrport.contract.recipe import SourceRef
from asrport.errors import SourceError
from asrport.loaders.bark import Bark
from asrport.loaders.checkpoint import Checkpoint, Request, SourceFormat
from asrport.loaders.nemo.reader import Nemo
from asrport.loaders.pretrained.folder import Pretrained
from asrport.loaders.source import Source
from asrport.support.cache import Cache

# The first one that recognises a source reads it.
SOURCE_FORMATS: tuple[SourceFormat, ...] = (Bark(), Pretrained(), Nemo())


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


def read_checkpoint(source: Source, request: Request) -> Checkpoint:
    """Reads a source's settings, and applies the recipe's front-end conventions to them."""
    recipe = request.recipe
    _check_pins(source, recipe.source)
    reader = next((form for form in SOURCE_FORMATS if form.recognizes(source, recipe)), None)
    if reader is None:
        expected = "; ".join(form.expects for form in SOURCE_FORMATS)
        raise SourceError(f"{source.name} holds no checkpoint. Expected one of: {expected}.")
    checkpoint = reader.read(source, request)
    features = replace(
        checkpoint.spec.features,
        pad_mode=recipe.pad_mode,
        leading_silence_seconds=recipe.leading_silence_seconds,
    )
    spec = replace(checkpoint.spec, features=features)
    return replace(checkpoint, spec=spec, reader_module=type(reader).__module__)


@contextmanager
def unchanging(source: Source, cache: Cache) -> Iterator[None]:
    """Fails, and leaves nothing in the cache, if a file of the source changes meanwhile.

    A change also explains any other error, such as an archive that seems cut short.
    """
    cache.check_inputs = source.check_unchanged
    try:
        yield
    finally:
        try:
            source.check_unchanged()
        except SourceError:
            cache.discard_stored()
            raise
