"""`asrport transcribe`. Standard output holds the transcripts and nothing else."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import asrport
from asrport.cli import options
from asrport.cli.terminal import as_json, as_text, echo
from asrport.errors import AudioError

if TYPE_CHECKING:
    from asrport.cli.recordings import Recording
    from asrport.client.audio import Audio
    from asrport.client.text import Transcript

_SUFFIXES = {"text": "txt", "json": "json", "srt": "srt", "vtt": "vtt"}
_LIMITS = ("max_line_characters", "max_lines", "min_seconds", "max_seconds")
_HINTS = ("phrases", "language", "target_language", "punctuation")


def _formatted(form: str, name: str, found: Transcript, limits: dict[str, Any]) -> str:
    if form == "text":
        return f"{found.text}\n"
    if form == "json":
        return as_json({"file": name, "text": found.text, **vars(found)}) + "\n"
    return (asrport.to_srt if form == "srt" else asrport.to_vtt)(found, **limits)


def _with_progress(
    recognizer: asrport.Recognizer,
    recordings: Sequence[Recording],
    audio: Iterable[Audio],
    **settings: Any,
) -> Iterator[tuple[Recording, Transcript | AudioError]]:
    """Each recording with its result. The bar is hidden while the caller prints."""
    from asrport.cli.display import Heartbeat, bar_display

    display, label, beat = bar_display(disable=not sys.stderr.isatty()), "", Heartbeat()
    task = display.add_task(label, total=len(recordings) if recordings[1:] else None)

    def show(seconds: float) -> None:
        display.update(task, description=(text := f"{label}, {seconds:.0f} s"))
        if display.disable:
            beat(text)

    results = recognizer.transcribe_each(audio, on_progress=show, **settings)
    for done, recording in enumerate(recordings):
        label = f"{done + 1}/{len(recordings)} {as_text(recording.relative.name)}"
        display.update(task, description=label, completed=done)
        with display:
            result = next(results)
        yield recording, result


def _follow_input(
    bundle: str, rate: int | None, partial: bool, hints: dict[str, Any], settings: dict[str, Any]
) -> None:
    """Standard input as text, while it comes."""
    from asrport.cli import live
    from asrport.client.manifest import read_interface
    from asrport.use.download import find_bundle

    folder = find_bundle(bundle, settings["variant"], provider=settings["provider"])
    model_rate = read_interface(folder).model.features.sample_rate
    backlog = live.Backlog(rate or model_rate)
    recognizer = asrport.Recognizer(folder, **settings)
    if partial:
        live.print_updates(recognizer.stream(**hints), backlog.samples(model_rate))
    elif backlog.has_ended:  # it was not live, so it gets the text that a file would
        echo(recognizer.transcribe(backlog.samples(model_rate), **hints).text)
    else:
        live.print_live(recognizer.stream(**hints), backlog.samples(model_rate))


@click.command()
@click.argument("bundle", metavar="BUNDLE|OWNER/NAME")
@click.argument("audio", nargs=-1, required=True)
@click.option("--variant", help="Default: the best that it has for the provider.")
@click.option("--format", "form", type=click.Choice(list(_SUFFIXES)), default="text")
@click.option(
    "--out-dir", type=Path, metavar="FOLDER", help="Write a file for each recording here."
)
@options.hints
@click.option(
    "--channels",
    type=click.Choice(["mix", "separate"]),
    default="mix",
    help="separate: for a call with a speaker on each side.",
)
@click.option("--max-line-characters", type=int, help="Of a subtitle. Default: 42.")
@click.option("--max-lines", type=int, help="Of a subtitle. Default: 2.")
@click.option("--min-cue-seconds", "min_seconds", type=float, help="Default: 1.")
@click.option("--max-cue-seconds", "max_seconds", type=float, help="Default: 7.")
@click.option("--rate", type=click.IntRange(1000, 768_000), help="Of raw input. Default: 16000.")
@click.option("--partial", is_flag=True, help="Of standard input: print each change as JSON.")
@options.runtime
def transcribe(
    bundle: str,
    audio: tuple[str, ...],
    form: str,
    out_dir: Path | None,
    channels: str,
    rate: int | None,
    partial: bool,
    **settings: Any,
) -> None:
    """Transcribe recordings of any length.

    AUDIO is audio or video files, folders of them, or - for standard input, which takes such a
    file or raw 16-bit mono PCM. Text and JSON take a line for each; a file that cannot be read is
    reported, and the others go on. What --out-dir already has is skipped.
    """
    from asrport.cli.live import standard_input
    from asrport.cli.recordings import STANDARD_INPUT, find_recordings, output_paths, write_whole
    from asrport.use.cues import CueLimits

    limits = {name: value for name in _LIMITS if (value := settings.pop(name)) is not None}
    hints = {name: settings.pop(name) for name in _HINTS}
    recordings = find_recordings(audio)
    is_live = audio == (STANDARD_INPUT,) and (form, out_dir, channels) == ("text", None, "mix")
    conflicts = {
        f"Several {form} files cannot share standard output. Pass --out-dir.": (
            form in ("srt", "vtt") and recordings[1:] and not out_dir
        ),
        "--rate is for standard input. A file states its own.": rate
        and STANDARD_INPUT not in audio,
        "--partial is for standard input alone, with no --format, --out-dir or --channels.": (
            partial and not is_live
        ),
        "The limits of a cue need --format srt or vtt.": limits and form not in ("srt", "vtt"),
    }
    if conflict := next((text for text, applies in conflicts.items() if applies), None):
        raise click.UsageError(conflict)
    CueLimits(**limits)  # refuses wrong ones before the long work
    if is_live:
        _follow_input(bundle, rate, partial, hints, settings)
        return

    paths = output_paths(recordings, out_dir, _SUFFIXES[form]) if out_dir else {}
    if done := {recording for recording, path in paths.items() if path.exists()}:
        if any(recording.name == STANDARD_INPUT for recording in done):
            raise click.UsageError(f"{as_text(str(out_dir))} has a transcript of standard input.")
        echo(f"Skipping {len(done)} of {len(recordings)}, which {out_dir} already has.", err=True)
        recordings = [recording for recording in recordings if recording not in done]
    if not recordings:
        return
    recognizer, has_failed = asrport.Recognizer(bundle, **settings, preload=False), False
    opened = (standard_input() if r.name == STANDARD_INPUT else r.name for r in recordings)
    results = _with_progress(
        recognizer, recordings, opened, sample_rate=rate, channels=channels, **hints
    )
    for recording, result in results:
        if isinstance(result, AudioError):
            echo(f"Error: {result}", err=True)
            has_failed = True
            if form == "text" and audio[1:] and not paths and not recording.is_from_folder:
                echo()  # line N stays the text of file N
        elif paths:
            write_whole(paths[recording], _formatted(form, recording.name, result, limits))
        else:
            label = f"{recording.name}\t" * (form == "text" and recording.is_from_folder)
            echo(label + _formatted(form, recording.name, result, limits), nl=False)
    if has_failed:
        sys.exit(1)
