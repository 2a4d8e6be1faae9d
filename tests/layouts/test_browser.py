"""The JavaScript runtimes, in headless Chromium."""

import pytest
from support import browser, models
from support.running import letters, source_letters

import asrport

pytestmark = pytest.mark.browser


def client_texts(folder, variant, clips):
    recognizer = asrport.Recognizer(folder, variant)
    return [recognizer.transcribe(clip.path).text for clip in clips]


def test_q4_keeps_its_large_operators_on_webgpu(bundle):
    with browser.page_on(bundle("tdt")) as page:
        assert not browser.heavy_operators_on_the_cpu(page, "onnx/encoder_model_q4.onnx")


def test_transformers_js_keeps_doubled_letters(bundle):
    folder, clips = bundle("trained", "transformers-js"), models.short_clips()
    texts = browser.transformers_js_texts(folder, clips)
    assert texts == client_texts(folder, "q8", clips)
    assert texts[0].endswith("door")


def test_parakeet_js_gives_the_sources_text(nemo_source, export, tmp_path):
    folder = export(nemo_source("tdt"), tmp_path / "out", layout="onnx-asr", variants="fp32").folder
    clips = models.short_clips()
    heard = [letters(text) for text in browser.parakeet_js_texts(folder, clips)]
    assert heard == [source_letters(folder, clip.name) for clip in clips]
    assert all(heard)
