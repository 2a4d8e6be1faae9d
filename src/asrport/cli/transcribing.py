"""`asrport transcribe`. Standard output holds the transcripts and nothing else."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import asrport
from asrport.cli import options
from asrport.cli.terminal import as_text, echo
from asrport.errors import AudioError

if TYPE_CHECKING:
    from asrport.client.text import Transcript

_FORMATS: dict[str, Callable[[str, Transcript], str]] = {
    "text": lambda name, found: f"{found.text}\n",
    "json": lambda name, found: (
        json.dumps({"file": name, "text": found.text, **asdict(found)}, ensure_ascii=False) + "\n"
    ),
    "srt": lambda name, found: asrport.to_srt(found),
    "vtt": lambda name, found: asrport.to_vtt(found),
}


def _standard_input(rate: int) -> Iterator[tuple[Any, int]]:
    import numpy as np

    stream = sys.stdin.buffer
    for number, data in enumerate(iter(lambda: stream.read(rate // 20 * 2), b"")):
        if number == 0 and data.startswith((b"RIFF", b"fLaC", b"OggS", b"ID3")):
            raise AudioError(
                "Standard input must be raw 16-bit mono PCM. Give an audio file by its path."
            )
        yield np.frombuffer(data, "<i2", len(data) // 2)[:, None] / np.float32(32768), rate


def _follow_input(recognizer: asrport.Recognizer, rate: int | None, live: bool) -> Transcript:
    """With `live`, words are printed as they come, and are not kept."""
    from asrport.client.audio import mono_blocks
    from asrport.client.text import Transcript, join_words

    blocks = mono_blocks(_standard_input(rate or recognizer.sample_rate), recognizer.sample_rate)
    words, seconds, gap = [], 0.0, ""
    for fresh, seconds in recognizer.follow(blocks):  # noqa: B007
        if not live:
            words += fresh
        elif fresh:
            echo(gap * (not fresh[0].joined) + join_words(fresh), nl=False)
            gap = " "
    return Transcript(tuple(words), seconds)


def _output_paths(audio: tuple[str, ...], folder: Path, form: str) -> dict[str, Path]:
    suffix = "txt" if form == "text" else form
    paths = {
        name: folder / f"{'stdin' if name == '-' else Path(name).stem}.{suffix}" for name in audio
    }
    if shared := [path for path, count in Counter(paths.values()).items() if count > 1]:
        raise click.UsageError(
            f"Two audio files would both be written to {as_text(str(shared[0]))}."
        )
    if taken := [path for path in paths.values() if path.exists()]:
        raise click.UsageError(
            f"{as_text(str(taken[0]))} exists. Move it, or choose another --out-dir."
        )
    folder.mkdir(parents=True, exist_ok=True)
    return paths


@click.command()
@click.argument("bundle", metavar="BUNDLE|OWNER/NAME")
@click.argument("audio", nargs=-1, required=True)
@click.option("--variant", help="Default: q8 if the bundle has it.")
@click.option("--format", "form", type=click.Choice(list(_FORMATS)), default="text")
@click.option(
    "--out-dir", type=Path, metavar="FOLDER", help="Write a file for each recording here."
)
@click.option(
    "--rate", type=click.IntRange(1000, 768_000), help="Of standard input. Default: 16000."
)
@options.runtime
def transcribe(
    bundle: str,
    audio: tuple[str, ...],
    form: str,
    out_dir: Path | None,
    rate: int | None,
    **settings: Any,
) -> None:
    """Transcribe recordings of any length.

    AUDIO is files, or - for raw 16-bit mono PCM on standard input. Text and JSON take a line for
    each; a file that cannot be read is reported, and the others go on.
    """
    from asrport.cli.display import bar_display

    if form in ("srt", "vtt") and len(audio) > 1 and out_dir is None:
        raise click.UsageError(
            f"Several {form} files cannot share standard output. Pass --out-dir."
        )
    if rate and "-" not in audio:
        raise click.UsageError("--rate is for standard input. A file states its own.")
    paths = _output_paths(audio, out_dir, form) if out_dir else {}
    recognizer, failures = asrport.Recognizer(bundle, **settings), 0
    for number, name in enumerate(audio):
        try:
            if name == "-":
                found = _follow_input(recognizer, rate, live=form == "text" and not paths)
            else:
                with bar_display(disable=not sys.stderr.isatty()) as display:
                    task = display.add_task(
                        as_text(name), total=len(audio) if audio[1:] else None, completed=number
                    )

                    def show(seconds: float) -> None:
                        display.update(task, description=f"{as_text(name)}, {seconds:.0f} s")  # noqa: B023

                    found = recognizer.transcribe(name, on_progress=show)
        except AudioError as error:
            echo(f"Error: {error}", err=True)
            failures += 1
            if form == "text" and audio[1:] and not paths:
                echo()  # line N stays the text of file N
            continue
        if paths:
            paths[name].write_text(_FORMATS[form](name, found), "utf-8", errors="replace")
        else:
            echo(_FORMATS[form](name, found), nl=False)
    if failures:
        sys.exit(1)
