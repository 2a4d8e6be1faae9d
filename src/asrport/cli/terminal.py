"""Prints text that may come from a file or its name, such that a terminal cannot act on it."""

import json
import re
import warnings

import click

from asrport.errors import AsrportWarning

# Control characters, but for the tab and the line feed.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def as_text(text: str) -> str:
    """Text with each control character spelt out, in a form that JSON reads back too."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def echo(text: str = "", nl: bool = True, err: bool = False) -> None:
    """`click.echo`, of text that stays text."""
    click.echo(as_text(text), nl=nl, err=err)


def show_warnings() -> None:
    """Prints our own warnings as plain lines from now on."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: object) -> None:
        if issubclass(category, AsrportWarning):
            echo(f"Warning: {message}", err=True)
        else:
            usual(message, category, *rest)  # type: ignore[arg-type]

    warnings.showwarning = show  # type: ignore[assignment]
    warnings.simplefilter("always", AsrportWarning)


def as_json(value: object) -> str:
    """One line of JSON. A dataclass becomes an object; a word has `channel` only if it is set."""

    def fields(record: object) -> dict[str, object]:
        return {k: v for k, v in vars(record).items() if (k, v) != ("channel", None)}

    return json.dumps(value, ensure_ascii=False, default=fields)
