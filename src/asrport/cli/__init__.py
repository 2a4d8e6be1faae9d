"""The command line: parse, call, print. Commands import what they need when they run."""

import atexit
import io
import logging
import os
import signal
import sys
from contextlib import suppress
from typing import Any

import click

from asrport.cli import bundles, exporting, transcribing
from asrport.cli.terminal import as_text, show_warnings
from asrport.errors import AsrportError


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (AsrportError, OSError) as error:
            raise click.ClickException(as_text(str(error))) from None
        except MemoryError:
            raise click.ClickException("This machine ran out of memory.") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="asrport")
def main() -> None:
    """Export FastConformer speech models to validated ONNX bundles, and run them."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # The Hub client's warnings about retries print signed URLs.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    show_warnings()


for _command in (*exporting.COMMANDS, *bundles.COMMANDS, transcribing.transcribe):
    main.add_command(_command)


def run() -> None:
    """The program. It ends without tearing the interpreter down.

    That would take seconds once torch is loaded, and would end with triton's list of leaked
    objects, under which our own last message scrolls away.
    """
    status: object = 0
    try:
        main(prog_name="asrport")
    except SystemExit as ending:
        status = ending.code or 0
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status if isinstance(status, int) else 1)
