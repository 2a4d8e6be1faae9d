"""Runs the command line and the graphs."""

import json
import os
import re
import subprocess
import sys

import onnxruntime

# Makes importing any of the named packages fail, then runs the rest of the command line.
WITHOUT = """
import runpy, sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split(",")))
target = sys.argv.pop(1)
(runpy.run_path if target.endswith(".py") else runpy.run_module)(target, run_name="__main__")
"""
HEAVY = "torch,transformers,nemo"


def python(*arguments, env=None, ok=True, **options):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        **options,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    return result


def cli(*arguments, without=None, **options):
    launcher = ("-c", WITHOUT, without, "asrport") if without else ("-m", "asrport")
    return python(*launcher, *arguments, **options)


def run_graph(path, **feed):
    session = onnxruntime.InferenceSession(path)
    return dict(zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True))


def signature(path):
    session = onnxruntime.InferenceSession(path)
    return [
        [(port.name, port.type.removeprefix("tensor(")[:-1], port.shape) for port in ports]
        for ports in (session.get_inputs(), session.get_outputs())
    ]


def run_card(folder):
    """The text that each of the card's snippets prints."""
    card = (folder / "README.md").read_text("utf-8")
    (command,) = re.findall(r"```sh\npython (.*)\n```", card)
    runs = [
        command.split(),
        *(["-c", code] for code in re.findall(r"(?s)```python\n(.*?)```", card)),
    ]
    return [" ".join(python(*run, cwd=folder).stdout.split()) for run in runs]


def letters(text):
    """A random model's text, without what runtimes spell differently: spaces and specials."""
    return re.sub(r"\s|<unk>|<pad>|⁇", "", text)


def source_letters(folder, clip="fixture"):
    clips = json.loads((folder / "fixture/expected.json").read_bytes())["clips"]
    return letters(clips[clip]["pytorch"]["text"])
