"""Time each command and its Python function, as whole processes, on one model and one input.

    PYTHONPATH=tests python benchmarks/commands.py SOURCE CLIPS RECORDING FOLDER

Each side starts with an empty cache of its own. The Hub is the tests' mock, on loopback.
"""

import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from support.hub import Hub

# A command's arguments, and the call that does the same.
EXPORT = ("export {source} --variants q8 --out out", "export_model({source}, 'out', variants='q8')")
STEPS = {
    "recipes": ("recipes", "list_recipes()"),
    "inspect": ("inspect {source}", "inspect_source({source})"),
    "export": EXPORT,
    "export again": EXPORT,
    "validate": (
        "validate out --source {source} --clips {clips}",
        "validate_bundle('out', source={source}, clips={clips})",
    ),
    "verify": ("verify out", "verify_bundle('out')"),
    "evaluate": ("evaluate out --clips {clips}", "evaluate_bundles(['out'], {clips})"),
    "bench": ("bench out", "bench_bundle('out')"),
    "transcribe": (
        "transcribe out {recording} --format srt",
        "to_srt(asrport.Recognizer('out', preload=False).transcribe({recording}))",
    ),
    "push": ("push out me/model", "push_bundle('out', 'me/model')"),
    "push again": ("push out me/model", "push_bundle('out', 'me/model')"),
    "cache": ("cache", "cache_entries()"),
    "cache clear": ("cache clear", "trim_cache()"),
}


@dataclass
class Cost:
    """A child's peak memory is never less than its parent's, so only a small parent can use it."""

    seconds: float
    peak_mb: float

    def __str__(self):
        return f"{self.seconds:7.2f} s {self.peak_mb:6.0f} MB"


def measure(arguments, folder, environment=None):
    """The time and peak memory of a Python process, which runs in `folder`."""
    started = time.perf_counter()
    with (folder / "log").open("ab") as log:
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, (folder / "log").read_text()[-2000:]
    return Cost(round(time.perf_counter() - started, 2), usage.ru_maxrss / 1e3)


def main(source, clips, recording, folder):
    paths = {"source": source, "clips": clips, "recording": recording}
    quoted = {name: repr(str(Path(path).absolute())) for name, path in paths.items()}
    # The mock makes this process grow, so children are started from another.
    launcher = multiprocessing.get_context("spawn").Pool(1)
    for side, label in enumerate(("command", "function")):
        with tempfile.TemporaryDirectory(dir=folder) as scratch, Hub(Path(scratch, "hub")) as hub:
            environment = os.environ | hub.environment | {"XDG_CACHE_HOME": f"{scratch}/cache"}
            for name, forms in STEPS.items():
                text = forms[side].format(**quoted)
                arguments = ["-m", "asrport", *shlex.split(text)]
                if label == "function":
                    arguments = ["-c", f"import asrport; asrport.{text}"]
                taken = launcher.apply(measure, (arguments, Path(scratch), environment))
                print(f"{label:9}{name:13}{taken}", flush=True)
            hub.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
