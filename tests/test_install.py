"""The wheel, installed outside the checkout with the latest release that each range allows."""

import json
import subprocess
from pathlib import Path

import pytest
from support import models

import asrport

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]
MAX_LIGHT_INSTALL_BYTES = 350 * 10**6


def test_a_plain_install_is_light_and_the_export_extra_completes_it(
    bundle, source, clips, hub, tmp_path
):
    def run(*command, ok=True):
        arguments = ["env", *map("=".join, hub.environment.items()), *command]
        result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert (result.returncode == 0) == ok, result.stderr
        return result.stdout if ok else result.stderr

    run("uv", "build", "--wheel", ROOT, "--out-dir", ".")
    (wheel,) = tmp_path.glob("*.whl")
    run("uv", "venv", "--python", (ROOT / ".python-version").read_text().strip())
    installing = ("uv", "pip", "install", "--python", ".venv")
    run(*installing, wheel)
    files = (path for path in (tmp_path / ".venv").rglob("*") if not path.is_symlink())
    assert sum(path.stat().st_size for path in files) <= MAX_LIGHT_INSTALL_BYTES

    program, folder, audio = ".venv/bin/asrport", bundle("tdt"), models.short_clips()[0].path
    heard = json.loads(run(program, "transcribe", folder, audio, "--format", "json"))
    assert heard["text"] == asrport.Recognizer(folder).transcribe(audio).text != ""
    assert "intact" in run(program, "verify", folder)
    assert "Real-time factor" in run(program, "bench", folder, "--variant", "q8", "--clips", clips)
    assert "Pushed" in run(program, "push", folder, "me/model")
    exporting = (program, "export", source("tdt"), "--clips", clips, "--calibration", clips)
    assert "`export` extra" in run(*exporting, ok=False)

    run(*installing, f"{wheel}[export]")
    last_line = run(*exporting, "--variants", "all").splitlines()[-1]
    assert last_line.endswith(": passed the numeric gates; no words were compared")
