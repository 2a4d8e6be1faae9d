"""What the command line itself does."""

from types import SimpleNamespace

import pytest
from support import models
from support.running import HEAVY, WITHOUT, cli, python

from asrport.artifacts.manifest import read_manifest, write_manifest
from asrport.cli import display


@pytest.mark.parametrize("command", ["export", "inspect", "validate"])
def test_a_command_that_lacks_its_extra_names_it(command):
    assert "`export` extra" in cli(command, "some/model", without=HEAVY, ok=False).stderr


def test_a_function_that_lacks_its_extra_names_it(tmp_path):
    (tmp_path / "app.py").write_text(
        "import asrport\ntry: asrport.export_model('a/b')\n"
        "except asrport.AsrportError as e: print(e)"
    )
    assert "`export` extra" in python("-c", WITHOUT, HEAVY, tmp_path / "app.py").stdout


def test_escape_codes_in_a_name_are_shown_as_text(bundle, tmp_path):
    (bad := tmp_path / "\x1b]0;title\x07\x9b2J.wav").write_bytes(b"junk")
    for arguments in (("transcribe", bundle("trained"), bad), ("verify", bad)):
        message = cli(*arguments, ok=False).stderr
        assert "\\u001b]0;title\\u0007\\u009b2J.wav" in message


def test_every_use_of_a_failed_bundle_says_so_once(own_bundle, clips):
    write_manifest(own_bundle, read_manifest(own_bundle).model_copy(update={"status": "failed"}))
    audio = models.short_clips()[0].path
    for result in (
        cli("verify", own_bundle, "--quick", ok=False),
        cli("transcribe", own_bundle, audio, audio),
        cli("bench", own_bundle, "--variant", "q8", "--clips", clips),
    ):
        assert result.stderr.count("failed validation") == 1


def test_a_log_hears_from_a_long_step_and_not_from_a_short_one(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(display, "time", clock)
    for seconds_for_each in (1, 16):
        for _ in display.LineProgress().track(range(4), "Work", 4):
            clock.now += seconds_for_each
    assert capsys.readouterr().err.splitlines() == ["Work", "Work", "Work: 50%", "Work: 100%"]
