"""Scoring bundles, and the commands' JSON."""

import json
import shutil

import pytest
from support import models
from support.running import HEAVY, cli

import asrport
from asrport.errors import AudioError

CLIP = models.short_clips()[0]


@pytest.fixture
def misread(tmp_path):
    """The trained model says 12 words, of which this script has one otherwise and lacks one."""
    shutil.copy(CLIP.path, tmp_path / "a.opus")
    (tmp_path / "a.txt").write_text(
        "Leave the parcel with my neighbour if nobody answers the poor!"
    )
    return tmp_path


def test_errors_are_counted_and_shown_without_the_source(bundle, misread):
    folders = bundle("trained"), bundle("tdt")
    before = {path: path.stat().st_mtime_ns for path in folders[0].rglob("*")}
    arguments = ("evaluate", *folders, "--clips", misread, "--variant", "fp32")
    trained, random = json.loads(cli(*arguments, "--json", without=HEAVY).stdout)
    assert (trained["variant"], trained["wer"], trained["cer"]) == ("fp32", 2 / 11, 8 / 61)
    assert trained["wer_interval"][0] < 0.1 < 0.4 < trained["wer_interval"][1]
    assert trained["worst"][0]["differences"] == [["", "please"], ["poor", "door"]]
    assert random["wer"] > 0.9
    assert "poor → door" in cli(*arguments).stdout
    assert before == {path: path.stat().st_mtime_ns for path in folders[0].rglob("*")}


def test_every_variant_is_scored_by_default_and_scripts_are_needed(bundle, misread):
    found = asrport.evaluate_bundles(bundle("trained"), misread)
    assert [row.variant for row in found] == ["fp32", "fp16", "q8", "compact", "q4f16", "q4"]
    (misread / "a.txt").unlink()
    with pytest.raises(AudioError, match="has a script"):
        asrport.evaluate_bundles(bundle("trained"), misread)


@pytest.mark.slow
def test_the_other_commands_print_json(bundle, source, tmp_path):
    def result(*arguments):
        return json.loads(cli(*arguments, "--json").stdout)

    assert result("verify", bundle("tdt"), "--quick")["status"] == "passed"
    assert result("bench", bundle("tdt"), "--variant", "q8")[0]["real_time_factor"] > 0
    assert result("inspect", source("tdt"))["spec"]["head"]["kind"] == "tdt"
    made = result("export", source("tdt"), "--out", tmp_path, "--variants", "fp32", "--no-validate")
    assert (made["status"], list(made["variants"])) == ("unvalidated", ["fp32"])
