"""Options that several commands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def context_sizes(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[\[\s]*-?\d+(\s*,\s*-?\d+){1,2}[\]\s]*", text):
        raise ValueError(f"{text!r} is not LEFT,RIGHT, such as 70,13, or LEFT,CHUNK,RIGHT.")
    return tuple(map(int, re.findall(r"-?\d+", text)))


def byte_size(text: str) -> int:
    if not (match := re.fullmatch(r"(?i)(\d+\.?\d*) *(?:([KMG])(i?))?B?", text.strip())):
        raise ValueError(f"{text!r} is not a size, such as 500MB.")
    power = " KMG".index((match[2] or " ").upper())
    return round(float(match[1]) * float(1024 if match[3] else 1000) ** power)


def phrase_file(name: str) -> list[str]:
    from asrport.speech.rows import read_text

    return read_text(Path(name)).splitlines()


as_json = click.option("--json", "wants_json", is_flag=True, help="Print the result as JSON.")
hints = together(
    click.option(
        "--phrases",
        metavar="FILE",
        callback=lambda context, option, name: phrase_file(name) if name else [],
        help="Names and terms to listen for, one on each line.",
    ),
    click.option("--language", metavar="CODE", help="Keep to this language, such as uk."),
    click.option("--target-language", metavar="CODE", help="With Canary: translate into this."),
    click.option("--punctuation/--no-punctuation", default=None, help="With Canary or Cohere."),
)
source = click.option("--source", metavar="PATH|REPO", help="Use this copy of the source.")
tokenizer = click.option(
    "--tokenizer", metavar="PATH", help="For a .ckpt: its tokenizer.model, or a .nemo that has it."
)
trust = click.option(
    "--trust-remote-code", is_flag=True, help="Run a source's own code at an unpinned commit."
)
clips = click.option(
    "--clips",
    metavar="PATH|hf://datasets/...",
    help="Validate on these: a folder, or a JSONL, CSV or TSV list.",
)
language = click.option("--language", metavar="CODE", help="Validate a prompted model in this.")
checkpoint = together(
    source,
    tokenizer,
    click.option("--rev", metavar="REVISION", help="A Hub commit, branch or tag."),
    click.option("--head", metavar="NAME", help="Of a hybrid model: transducer or ctc."),
    click.option("--context", type=context_sizes, metavar="LEFT,RIGHT", help="A trained context."),
    trust,
)
visibility = together(
    click.option(
        "--private/--public",
        default=None,
        help="Default: private, unless the source is a public repository.",
    ),
    click.option("--create-pr", is_flag=True, help="Open a pull request instead of committing."),
    click.option("--with-clip-text", is_flag=True, help="Publish your clips' names and text too."),
)
runtime = together(
    click.option("--provider", default="CPU", help="An onnxruntime provider. Default: CPU."),
    click.option("--threads", type=click.IntRange(1, 1024), help="Default: one for each core."),
)
