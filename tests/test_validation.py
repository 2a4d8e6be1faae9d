"""Word metrics and gates, and that they can fail."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import models
from support.running import cli

import asrport
from asrport.artifacts.manifest import read_manifest, write_manifest
from asrport.client.decoding import Decoded, Emission
from asrport.contract.model import FeatureSpec, HeadSpec
from asrport.contract.recipe import Gates
from asrport.contract.report import ClipResult, Comparison, Decoding
from asrport.contract.source import Observation
from asrport.errors import GateError, OptionError, SourceError
from asrport.recipes import weights
from asrport.speech.clips import ClipSet
from asrport.speech.sets import built_in
from asrport.validate.gates import beyond_noise, judge
from asrport.validate.metrics import word_errors
from asrport.validate.parity import steps_agree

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
    return ClipResult(
        name=name,
        script=script,
        language=language,
        seconds=seconds,
        confidence=0.9,
        feature_error=0.0,
        source=Decoding(text=said, **steps),
        variants={"q8": Comparison(text=heard, snr_db=snr, seconds=1.0, **steps, **facts)},
    )


def judged(results, languages=()):
    return judge(results, ["q8"], ClipSet("clips", (), True), languages, Gates(), "transformers")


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


@pytest.mark.parametrize("kind", ["ctc", "rnnt"])
@pytest.mark.parametrize(("margin", "exact"), [(1e-5, True), (0.01, False)])
def test_only_a_tie_excuses_another_step(kind, margin, exact):
    steps = np.array([[1, 2, 3], [1, 1, 1]])
    source = Observation(None, *steps, np.array([1, margin, 1]), np.arange(3), None, 1.0, "")
    found = Decoded([1, 4, 3], [1, 1, 1], [Emission(1, frame, 1, 1.0) for frame in range(3)])
    assert steps_agree(HeadSpec(kind, 6, 5), source, found)[0] == exact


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
    out, read = shutil.copytree(bundle(kind), tmp_path / "out"), weights.VariantWeights.read
    monkeypatch.setattr(
        weights.VariantWeights,
        "read",
        lambda self, name: read(self, name) * (-9 if name == tensor else 1),
    )
    with pytest.raises(GateError, match=message):
        export(source(kind), out, variants="fp32")
    assert asrport.verify_bundle(out).manifest == read_manifest(bundle(kind))
    assert read_manifest(tmp_path / "out.failed").status == "failed"
    assert "failed validation" in (tmp_path / "out.failed/README.md").read_text("utf-8")


def test_a_wrong_front_end_fails(source, export, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "asrport.loaders.pretrained.FeatureSpec",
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
    assert "failed on supplied clips" in cli(*again, env=hub.environment, ok=False).stderr


def test_a_failure_is_not_cleared_by_clips_that_cannot_be_judged(bundle, source, tmp_path):
    folder = shutil.copytree(bundle("trained", "onnx-asr"), tmp_path / "bundle")
    write_manifest(folder, read_manifest(folder).model_copy(update={"status": "failed"}))
    clip = shutil.copy(models.short_clips()[0].path, tmp_path / "a.opus")
    (tmp_path / "a.txt").write_text("quite another script")
    with pytest.raises(OptionError, match="too badly to judge"):
        asrport.validate_bundle(folder, source=source("trained"), clips=clip)
    assert read_manifest(folder).status == "failed"


def test_the_card_says_only_what_is_known(source, export, tmp_path):
    recipe = 'languages = ["en"]\nlicense = "mit"\ndescription = "1. My <b>own</b>"\n'
    (tmp_path / "r.toml").write_text(recipe + '[source]\nlocation = "a/b"')
    made = export(tmp_path / "r.toml", tmp_path / "out", source=source("trained"), variants="fp32")
    card = (made.folder / "README.md").read_text("utf-8")
    assert "do not name their language" in card
    assert "Languages not measured" not in card
    assert "mit, as the export's recipe states" in card
    assert "\n1&#46; My &#60;b&#62;own" in card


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


def test_an_all_blank_source_is_reported_as_unmeasured(export, tmp_path):
    model, extractor = models.build_transformers("ctc")
    with torch.no_grad():
        model.ctc_head.bias[-1] += 100
    made = export(models.save_transformers(tmp_path / "mute", model, extractor), tmp_path / "out")
    report = made.manifest.validation
    assert (report.source_nonempty, report.judged_clips, report.source_wer) == (0, 0, None)
