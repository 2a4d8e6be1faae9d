"""Parakeet's own weights in each runtime, against transformers' text of the same speech."""

import json

import pytest
from support import browser, parakeet
from support.running import run_card
from support.runtimes import in_onnx_asr, in_sherpa

import asrport
from asrport.validate.metrics import word_errors, words_of
from asrport.variants.catalog import VARIANTS

pytestmark = pytest.mark.real
KINDS = ["tdt", "rnnt", "ctc"]


@pytest.fixture(scope="module")
def source_text(once, real_source):
    def get(kind, clips):
        def make(path):
            all_clips = parakeet.speech(english_only=kind != "tdt")
            path.write_text(json.dumps(parakeet.source_texts(real_source(kind), kind, all_clips)))

        texts = json.loads(once(f"real-{kind}.json", make).read_bytes())
        return [texts[clip.name] for clip in clips]

    return get


def drift(label, expected, heard):
    errors = word_errors(zip(expected, heard, strict=True))
    print(f"{label}: {errors.errors} errors in {errors.words} words of {len(heard)} clips")
    assert errors.words > 0
    return errors.rate


def texts(recognize, clips):
    return [recognize(clip.read(16000)).text for clip in clips]


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_asr(real_bundle, source_text, kind):
    folder, clips = real_bundle(kind, "onnx-asr"), parakeet.speech(english_only=kind != "tdt")
    expected = source_text(kind, clips)
    assert drift("fp32", expected, texts(in_onnx_asr(folder, kind), clips)) == 0
    int8 = texts(in_onnx_asr(folder, kind, quantization="int8"), clips)
    assert drift("int8", expected, int8) <= VARIANTS["q8"].limits.max_drift
    assert [words_of(text) for text in run_card(folder)] == [parakeet.FIXTURE_WORDS] * 3


@pytest.mark.parametrize("kind", KINDS)
def test_sherpa_onnx(real_bundle, source_text, kind):
    """Its front end changes a few words, so int8 is held to fp32 within it."""
    folder, clips = real_bundle(kind, "sherpa-onnx"), parakeet.speech(english_only=kind != "tdt")
    fp32 = texts(in_sherpa(folder, kind, num_threads=2), clips)
    assert drift("fp32", source_text(kind, clips), fp32) <= 0.025
    int8 = texts(in_sherpa(folder, kind, quantization="int8", num_threads=2), clips)
    assert drift("int8", fp32, int8) <= VARIANTS["q8"].limits.max_drift
    assert [words_of(text) for text in run_card(folder)] == [parakeet.FIXTURE_WORDS] * 3


@pytest.mark.parametrize(
    ("kind", "layout", "runtime"),
    [
        ("tdt", "onnx-asr", browser.parakeet_js_texts),
        ("ctc", "transformers-js", browser.transformers_js_texts),
    ],
)
def test_javascript_packages(real_bundle, source_text, kind, layout, runtime):
    # wasm has one thread here, and parakeet.js drops the space before a non-ASCII letter.
    clips = parakeet.speech(english_only=True)[::4]
    heard = runtime(real_bundle(kind, layout), clips)
    assert drift("q8", source_text(kind, clips), heard) <= VARIANTS["q8"].limits.max_drift


def test_the_demo_on_wasm(real_bundle, source_text):
    clips = parakeet.speech()[::4]
    with browser.page_on(real_bundle("tdt")) as page:
        heard = browser.demo_texts(page, "q8/wasm", clips)
        assert "q8 on wasm" in page.inner_text("#timing")
    assert drift("q8", source_text("tdt", clips), heard) <= VARIANTS["q8"].limits.max_drift


def test_the_demo_on_webgpu(real_bundle):
    """Software WebGPU takes a minute a clip. So few words give no rate, but must be the CPU's."""
    folder = real_bundle("tdt", variants="q4")
    clips = sorted(parakeet.speech(english_only=True), key=lambda clip: len(clip.read(16000)))[:3]
    with browser.page_on(folder) as page:
        assert not browser.heavy_operators_on_the_cpu(page, "onnx/encoder_model_q4.onnx")
    with browser.page_on(folder) as page:
        page.set_default_timeout(900_000)
        heard = browser.demo_texts(page, "q4/webgpu", clips)
        assert page.inner_text("#timing").endswith("q4 on WebGPU")
    assert drift("q4", texts(asrport.Recognizer(folder).transcribe, clips), heard) == 0
