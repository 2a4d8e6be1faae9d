"""The demo page and the JavaScript runtimes, in headless Chromium."""

import pytest
from support import browser, models
from support.running import letters, source_letters

import asrport
from asrport.validate.fixture import bundle_clip

pytestmark = pytest.mark.browser


def client_texts(folder, variant, clips):
    recognizer = asrport.Recognizer(folder, variant)
    return [recognizer.transcribe(clip.path).text for clip in clips]


@pytest.mark.parametrize(("variant", "provider"), [("q8", "wasm"), ("q4", "webgpu")])
def test_the_demo_transcribes(bundle, variant, provider):
    folder = bundle("trained")
    clips = [bundle_clip(folder), models.short_clips()[0]]
    with browser.page_on(folder) as page:
        texts = browser.demo_texts(page, variant, clips)
        assert page.inner_text("#timing").endswith(f"{variant} on {provider}")
    assert texts == client_texts(folder, variant, clips)
    assert len(set(texts)) == 2


@pytest.mark.parametrize("kind", ["tdt", "rnnt"])
def test_the_demo_gives_a_transducers_own_text(nemo_source, export, tmp_path, kind):
    folder = export(nemo_source(kind), tmp_path / "out", variants="fp32", demo=True).folder
    with browser.page_on(folder) as page:
        (text,) = browser.demo_texts(page, "fp32", [bundle_clip(folder)])
    assert letters(text) == source_letters(folder) != ""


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
