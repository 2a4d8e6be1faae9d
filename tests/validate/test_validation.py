"""Word metrics and gates, and that they can fail."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from support import models
from support.running import cli

import asrport
from asrport.artifacts.manifest import read_manifest
from asrport.contract.model import FeatureSpec
from asrport.contract.recipe import Recipe
from asrport.contract.report import ClipResult, Comparison, Decoding
from asrport.errors import GateError, OptionError, SourceError
from asrport.export.folding import FoldedWeights
from asrport.speech.clips import ClipSet
from asrport.speech.sets import built_in
from asrport.validate.gates import beyond_noise
from asrport.validate.judging import judge, status_of
from asrport.validate.metrics import word_errors

SENTENCE = " ".join(f"word{n}" for n in range(20))


@pytest.mark.parametrize(
    ("expected", "heard", "words", "errors"),
    [
        ("Hello, World!", "hello world", 2, 0),
        ("It's 'fine'", "it’s fine", 2, 0),
        ("Café déjà", "cafe\u0301 de\u0301ja\u0300", 2, 0),
        ("café", "cafe", 1, 1),
        ("«Привет», МИР", "привет мир", 2, 0),
        ("мой", "мои", 1, 1),
        ("می\u200cرویم، کتاب ۱۲؟", "ميرويم كِتاب 12", 3, 0),
        ("किताब", "कताब", 1, 1),
        ("今日は晴れ", "今日は雨", 5, 2),
        ("one two", "", 2, 2),
        ("", "one", 0, 1),
    ],
)
def test_word_errors(expected, heard, words, errors):
    found = word_errors([(expected, heard)])
    assert (found.words, found.errors) == (words, errors)


def test_a_variant_at_the_limit_rarely_fails_and_a_bad_one_does():
    rng = np.random.default_rng(0)
    at_limit, bad = (2 * rng.binomial(400, rate / 2, 2000) for rate in (0.025, 0.12))
    assert np.mean([beyond_noise(errors, 400, 0.025) for errors in at_limit]) < 0.025
    assert np.mean([beyond_noise(errors, 400, 0.025) for errors in bad]) > 0.99


def result(name, heard, said=SENTENCE, script=SENTENCE, language="en", seconds=6.0, snr=30.0):
    steps = {"tokens": [1], "durations": [1]}
    facts = {"exact": False, "same_tokens": False, "equal_steps": 0, "audio_text": None}
    facts |= {"usable": True, "low_snr_db": snr, "lost_frames": 0, "frames": 75}
    return ClipResult(
        name=name,
        script=script,
        language=language,
        seconds=seconds,
        confidence=0.9 if said else 0.0,
        feature_error=0.0,
        source=Decoding(text=said, **steps),
        variants={"q8": Comparison(text=heard, snr_db=snr, seconds=1.0, **steps, **facts)},
    )


def judged(results, languages=()):
    recipe = Recipe(name="model", source={"location": "a/b"}, languages=languages)
    return judge(results, ClipSet("clips", (), True), recipe, "transformers")


def with_errors(count):
    return " ".join(["wrong"] * count + SENTENCE.split()[count:])


@pytest.mark.parametrize("script", [None, SENTENCE, "quite another script"])
def test_no_script_turns_the_drift_gate_off(script):
    report = judged([result(str(n), with_errors(3), script=script) for n in range(20)])
    assert "drift is 15.00%" in report.all_failures[0]


@pytest.mark.parametrize(
    ("errors", "status", "shortfall"),
    [
        ([0], "inconclusive", "20 words that can be judged, and these gates need 106: add 86 more"),
        ([2], "inconclusive", "q8: drift is 10.00%, and the gate is 2.5%; telling that"),
        ([1] * 6 + [0] * 4, "inconclusive", "takes about 10,387 more words"),
        ([1] * 2 + [0] * 8, "passed", ""),
    ],
)
def test_too_little_evidence_is_a_status_of_its_own(errors, status, shortfall):
    report = judged([result(str(n), with_errors(e), script=None) for n, e in enumerate(errors)])
    assert status_of(report) == status
    assert shortfall in " ".join(report.shortfalls)


def test_one_bad_clip_fails_among_many_good_ones():
    results = [result(f"good{n}", SENTENCE) for n in range(100)]
    (failure,) = judged([*results, result("bad", SENTENCE, snr=2.0)]).all_failures
    assert "worst clip's SNR is 2.0 dB" in failure


@pytest.mark.parametrize("oddity", [{"language": "de"}, {"seconds": 50.0}])
def test_one_lost_language_or_length_fails_among_many_good_clips(oddity):
    good = [result(f"good{n}", SENTENCE) for n in range(100)]
    assert not judged(good).all_failures
    (failure,) = judged([*good, result("lost", "", **oddity)]).all_failures
    assert failure.startswith("q8: drift (")
    assert "Worst clips: lost" in failure


def test_a_model_is_judged_in_its_own_languages():
    results = [result("a", SENTENCE), result("b", "", language="de")]
    report = judged(results, ["en-US", "sv"])
    assert (report.all_failures, report.judged_clips, report.unjudged_languages) == ([], 1, ["sv"])


@pytest.mark.parametrize("script", [SENTENCE, None])
def test_empty_transcripts_are_no_agreement(script):
    report = judged([result("a", "", said="", script=script, snr=3.0)])
    assert (report.judged_clips, report.variants["q8"].drift) == (0, None)
    assert "SNR" in report.all_failures[0]


def test_built_in_speech_is_as_promised():
    checking, tuning = built_in("validation").clips, built_in("calibration").clips
    english = built_in("validation", ["en"]).clips
    assert len(english) >= 20
    assert all(clip.script for clip in checking)
    assert max(len(clip.read(16000)) for clip in english) > 40 * 16000
    assert not {clip.script for clip in checking} & {clip.script for clip in tuning}
    assert sum(clip.path.stat().st_size for clip in checking + tuning) < 2_950_000


def test_words_are_judged_only_where_the_source_transcribes(bundle):
    report = read_manifest(bundle("trained")).validation
    assert (report.judged_clips, report.source_wer, report.variants["q8"].drift) == (4, 0, 0)
    assert "Accuracy was not measured" not in (bundle("trained") / "README.md").read_text("utf-8")
    card = (bundle("tdt") / "README.md").read_text("utf-8")
    assert "Accuracy was not measured" in card
    assert "asrport validate BUNDLE --clips" in card


@pytest.mark.parametrize(
    ("kind", "tensor", "message"),
    [
        ("trained", "layers.1.ff1.down.weight", "fp32: .*4 of 4 clips differ.*Worst clips: en-"),
        ("tdt", "decoder.tokens.weight", "fp32: its SNR"),
    ],
)
def test_a_wrong_graph_fails_and_leaves_the_good_bundle(
    bundle, source, export, tmp_path, monkeypatch, kind, tensor, message
):
    out, read = shutil.copytree(bundle(kind), tmp_path / "out"), FoldedWeights.read
    monkeypatch.setattr(
        FoldedWeights,
        "read",
        lambda self, name: read(self, name) * (-9 if name == tensor else 1),
    )
    with pytest.raises(GateError, match=message):
        export(source(kind), out, variants="fp32", replace=True)
    assert asrport.verify_bundle(out).manifest == read_manifest(bundle(kind))
    assert read_manifest(tmp_path / "out.failed").status == "failed"
    assert "failed validation" in (tmp_path / "out.failed/README.md").read_text("utf-8")


def test_a_wrong_front_end_fails(source, export, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "asrport.loaders.pretrained.reader.FeatureSpec",
        lambda **s: replace(FeatureSpec(**s), preemphasis=0.95),
    )
    with pytest.raises(GateError, match="front end"):
        export(source("ctc"), tmp_path / "out", variants="fp32")


def test_a_failed_gate_exits_non_zero_and_stands(source, clips, hub, tmp_path):
    recipe = f"[source]\nlocation = {json.dumps(str(source('tdt')))}\n[gates.min_snr_db]\nq8 = 99\n"
    (tmp_path / "strict.toml").write_text(f'clips = "hf://datasets/me/gone"\n{recipe}')
    failed = cli(
        "export", "strict.toml", "--clips", clips, "--calibration", clips, cwd=tmp_path, ok=False
    )
    assert "q8: its SNR" in failed.stderr
    assert "FAILED" in failed.stdout
    assert not (tmp_path / "out/strict").exists()
    again = ("validate", tmp_path / "out/strict.failed", "--source", source("tdt"))
    assert "failed on 4 supplied clips" in cli(*again, env=hub.environment, ok=False).stderr


def test_validate_completes_an_unvalidated_bundle(source, export, clips, tmp_path):
    made = export(source("tdt"), tmp_path / "out", validate=False)
    assert (made.manifest.status, made.manifest.validation) == ("unvalidated", None)
    assert "was not validated" in (made.folder / "README.md").read_text("utf-8")
    (made.folder / "mine.txt").write_text("mine")
    with pytest.raises(SourceError, match="--source"):
        asrport.validate_bundle(made.folder)
    with pytest.raises(SourceError, match=r"not this bundle's source.*model\.safetensors"):
        asrport.validate_bundle(made.folder, source=source("rnnt"))
    assert (
        "passed" in cli("validate", made.folder, "--source", source("tdt"), "--clips", clips).stdout
    )
    manifest = asrport.verify_bundle(made.folder).manifest
    assert (manifest.status, manifest.validation.clips) == ("passed", 4)
    assert (made.folder / "mine.txt").read_text() == "mine"
    assert "mine.txt" not in [file.path for file in manifest.files]


def test_a_source_that_hears_nothing_proves_nothing(export, tmp_path):
    model, extractor = models.build_transformers("ctc")
    with torch.no_grad():
        model.ctc_head.bias[-1] += 100
    made = export(models.save_transformers(tmp_path / "mute", model, extractor), tmp_path / "out")
    report = made.manifest.validation
    assert (report.source_nonempty, report.judged_clips, made.manifest.status) == (
        0,
        0,
        "inconclusive",
    )
    assert "add 10.0 s more of speech" in (made.folder / "README.md").read_text("utf-8")


def test_a_failure_stands_until_its_own_clips_pass(source, export, clips, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(GateError) as failure:
        patch.setattr("asrport.validate.gates.number_failures", lambda *_: ["a passing fault"])
        export(source("tdt"), tmp_path / "out")
    folder = failure.value.folder
    soundfile.write(tmp_path / "silence.wav", np.zeros(16000), 16000)
    unscripted = shutil.copytree(clips, tmp_path / "bare", ignore=shutil.ignore_patterns("*.jsonl"))
    for other in (tmp_path / "silence.wav", unscripted, None):
        with pytest.raises(OptionError, match="failure stands until the same clips pass"):
            asrport.validate_bundle(folder, source=source("tdt"), clips=other)
    assert read_manifest(folder).status == "failed"
    more = shutil.copytree(clips, tmp_path / "more/same").parent
    shutil.copy(tmp_path / "silence.wav", more)
    assert (
        asrport.validate_bundle(folder, source=source("tdt"), clips=more).manifest.status
        == "passed"
    )


def test_weaker_evidence_leaves_the_record_alone(own_bundle, source):
    before, clip = read_manifest(own_bundle), models.short_clips()[0].path
    assert (
        "weaker evidence"
        in cli("validate", own_bundle, "--source", source("tdt"), "--clips", clip).stderr
    )
    assert read_manifest(own_bundle) == before
