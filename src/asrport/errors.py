"""Errors whose message is written for the user: what was found, and what to do."""

from pathlib import Path


class AsrportError(Exception):
    """Base of every error that asrport raises on purpose."""


class OptionError(AsrportError, ValueError):
    """An option or recipe asks for something that cannot be made."""


class SourceError(AsrportError):
    """The source cannot be fetched, read or exported faithfully."""


class AudioError(AsrportError, ValueError):
    """An audio file or a list of clips cannot be used."""


class BundleError(AsrportError):
    """A bundle is missing, damaged or cannot be written."""


class ExtraError(AsrportError):
    """A command needs an optional part of the install, which is missing."""


class GateError(AsrportError):
    """A variant failed validation. `folder` holds the bundle, marked as failed."""

    def __init__(self, message: str, folder: Path) -> None:
        super().__init__(message)
        self.folder = folder


class HubError(AsrportError):
    """The Hugging Face Hub refused a request or could not be reached."""


class AsrportWarning(UserWarning):
    """There is a result, and a reason to doubt it: a failed bundle, or a damaged recording."""
