"""The demo page and the JavaScript runtimes, in headless Chromium."""

import shutil

import pytest
import soundfile
from support import browser, models

import asrport

pytestmark = pytest.mark.browser
HEAVY_OPERATORS = {"MatMul", "MatMulNBits", "Conv", "Gemm", "Softmax", "GatherElements"}
HEAVY_OPERATORS |= {"LayerNormalization", "Transpose", "Sigmoid", "QuickGelu", "Split"}


def expected_text(folder, variant):
    return asrport.Recognizer(folder, variant).transcribe(folder / "fixture/audio.flac").text


@pytest.mark.parametrize(
    ("kind", "variant", "provider"),
    [("trained", "q8", "wasm"), ("trained", "q4", "webgpu"), ("tdt", "fp32", "webgpu")],
)
def test_the_demo_transcribes(bundle, kind, variant, provider):
    folder = bundle(kind)
    with browser.page_on(folder) as page:
        text = browser.demo_text(page, variant, folder / "fixture/audio.flac")
        assert page.inner_text("#timing").endswith(f"{variant} on {provider}")
    # The page always caps a frame's tokens, and transformers' TDT loop does not.
    compared = slice(10 if kind == "tdt" else None)
    assert text[compared] == expected_text(folder, variant)[compared] != ""


def test_the_demo_records(bundle):
    with browser.page_on(bundle("tdt")) as page:
        page.goto("/demo.html")
        page.click("#record")
        page.locator("#record", has_text="Stop").wait_for()
        page.wait_for_timeout(1000)
        page.click("#record")
        browser.finished_text(page)
        assert "q8 on wasm" in page.inner_text("#timing")


def test_q4_keeps_its_large_operators_on_webgpu(bundle):
    with browser.page_on(bundle("tdt")) as page:
        left = browser.operators_left_on_the_cpu(page, "onnx/encoder_model_q4.onnx")
    assert not HEAVY_OPERATORS & set(left)


def test_transformers_js_keeps_doubled_letters(bundle, tmp_path):
    folder = shutil.copytree(bundle("trained", "transformers-js"), tmp_path / "bundle")
    soundfile.write(folder / "fixture/audio.flac", models.short_clips()[0].read(16000), 16000)
    text = browser.transformers_js_text(folder)
    assert text == expected_text(folder, "q8")
    assert text.endswith("door")


def test_parakeet_js_transcribes(export, tmp_path, monkeypatch):
    # parakeet.js has the LSTM's width of 640 in its code
    monkeypatch.setattr(models, "DECODER_WIDTH", 640)
    source = models.save_transformers(tmp_path / "model", *models.build_transformers("tdt"))
    folder = export(source, tmp_path / "out", layout="onnx-asr", variants="q8").folder
    # It spells out the unknown token, which the source's tokenizer leaves out.
    text = "".join(browser.card_snippet_text(folder, "parakeet.js").replace("<unk>", "").split())
    assert text[:5] == "".join(expected_text(folder, "q8").split())[:5] != ""
