"""The demo page and the report, in headless Chromium."""

import re

import numpy as np
import pytest
import soundfile
from support import browser, models
from support.running import letters, source_letters

import asrport
from asrport.validate.fixture import bundle_clip

pytestmark = pytest.mark.browser
CLIP = models.short_clips()[0]
# Records each track that the page is given.
WATCHING = """
window.tracks = [];
const ask = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (wanted) => {
  if (window.refusal) throw new DOMException("raw words", window.refusal);
  await new Promise((done) => setTimeout(done, 200));
  const stream = await ask(wanted);
  tracks.push(...stream.getTracks());
  return stream;
};"""


@pytest.fixture(scope="module")
def served(bundle):
    with browser.page_on(bundle("trained"), is_demo=True) as page:
        page.add_init_script(WATCHING)
        yield page


@pytest.fixture
def page(served):
    served.set_viewport_size({"width": 1280, "height": 720})
    served.goto("/")
    status(served, "Choose a file")
    return served


def status(page, pattern):
    page.locator("#status", has_text=re.compile(pattern)).wait_for()
    return page.inner_text("#status")


def long_recording(path, seconds):
    clips = [np.pad(clip.read(16000), 16000) for clip in models.short_clips()]
    soundfile.write(path, np.resize(np.concatenate(clips), seconds * 16000), 16000)
    return path


@pytest.mark.parametrize("choice", ["compact/wasm", "q8/wasm", "q4/webgpu"])
def test_it_gives_the_clients_words(bundle, page, choice):
    clips = [bundle_clip(bundle("trained")), CLIP]
    recognizer = asrport.Recognizer(bundle("trained"), choice.split("/")[0])
    texts = browser.demo_texts(page, choice, clips)
    assert texts == [recognizer.transcribe(clip.path).text for clip in clips]
    assert choice.replace("/", " on ") in page.inner_text("#timing").lower()


def test_a_long_file_runs_in_a_worker_with_threads_and_progress_and_can_be_cancelled(
    page, tmp_path
):
    assert re.search(r"no GPU.*chose compact on wasm, [2-8] threads", page.inner_text("#choice"))
    page.evaluate("""() => { window.said = []; new MutationObserver(() => said.push(
        [progress.value, transcript.children.length])).observe(document.getElementById("status"),
        { childList: true }); }""")
    page.set_input_files("#file", long_recording(tmp_path / "a.wav", 90))
    browser.finished_text(page)
    steps = {(done, words) for done, words in page.evaluate("said") if 1 < done < 90 and words}
    assert len(steps) > 10
    assert any(worker.url.endswith("worker.js") for worker in page.workers)

    page.set_input_files("#file", long_recording(tmp_path / "b.wav", 1200))
    status(page, "Transcribing: [1-9]")
    page.click("#cancel")
    shown = page.inner_text("#transcript")
    page.wait_for_timeout(500)
    assert (page.inner_text("#status"), page.inner_text("#transcript")) == ("Cancelled", shown)
    page.set_input_files("#file", CLIP.path)
    assert browser.finished_text(page).endswith("the door")


def test_the_model_is_downloaded_once(page):
    class Counting(dict):
        def get(self, name):
            asked.append(name)
            return super().get(name)

    asked, page.server.files = [], Counting(page.server.files)
    page.evaluate("async () => { for (const name of await caches.keys()) caches.delete(name); }")
    for _ in range(2):
        page.set_input_files("#file", models.short_clips()[3].path)
        page.set_input_files("#file", CLIP.path)
        assert browser.finished_text(page).startswith("please leave")
        page.reload()
        status(page, "Choose a file")
    assert asked.count("onnx/model_compact.onnx_data") == 1


@pytest.mark.parametrize(
    ("refusal", "cause"), [("NotAllowedError", "is blocked"), ("NotFoundError", "no microphone")]
)
def test_a_missing_microphone_gets_a_plain_message(page, refusal, cause):
    page.evaluate("(name) => { window.refusal = name; }", refusal)
    page.click("#record")
    assert cause in status(page, "Failed")
    assert page.inner_text("#record") == "Record"


def test_the_microphone_is_off_whenever_the_page_says_so(page):
    page.dblclick("#record", delay=10)
    page.wait_for_function("tracks.length")
    assert page.inner_text("#record") == "Record"
    assert page.evaluate("tracks.map((track) => track.readyState)") == ["ended"]
    page.click("#record")
    status(page, "^Recording")
    page.wait_for_timeout(1000)
    page.click("#record")
    browser.finished_text(page)
    assert page.evaluate("tracks.map((track) => track.readyState)") == ["ended"] * 2


def test_the_keyboard_alone_is_enough_at_360_pixels(page):
    page.set_viewport_size({"width": 360, "height": 640})
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    words = browser.finished_text(page).split()
    assert page.evaluate("document.activeElement.id") == "sample"
    for _ in range(12):
        if not page.evaluate("document.activeElement.dataset.start"):
            page.keyboard.press("Tab")
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    word, start, now, paused = page.evaluate(
        "[document.activeElement.textContent, document.activeElement.dataset.start,"
        " player.currentTime, player.paused]"
    )
    assert (word, paused) == (words[2], False)
    assert 0 < float(start) <= now + 0.01
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_text_and_subtitles_are_saved(page):
    page.set_input_files("#file", CLIP.path)
    text, saved = browser.finished_text(page), {}
    for form in ("txt", "srt", "vtt"):
        with page.expect_download() as download:
            page.click(f"[data-save={form}]")
        assert download.value.suggested_filename == f"{CLIP.path.stem}.{form}"
        saved[form] = download.value.path().read_text("utf-8")
    assert saved["txt"] == f"{text}\n"
    _, times, *lines = saved["srt"].strip().split("\n")
    assert (" ".join(lines), max(map(len, lines)) <= 42) == (text, True)
    assert saved["vtt"].startswith(f"WEBVTT\n\n{times.replace(',', '.')}\n")


def test_from_disk_or_without_its_runtime_it_names_the_cause(bundle, page):
    def refuse(route):
        route.abort()

    page.context.route("**/onnxruntime-web@*/**", refuse)
    page.click("#sample")
    assert "onnxruntime-web could not be fetched" in status(page, "Failed")
    page.context.unroute("**/onnxruntime-web@*/**", refuse)
    page.click("#sample")
    assert status(page, "^Done") == "Done"
    page.goto((bundle("trained") / "demo.html").as_uri())
    assert re.search("opened as a file.*asrport demo", page.inner_text("#status"))


def test_the_reports_first_screen_has_the_verdict_gates_languages_and_advice(bundle, page):
    page.goto((bundle("trained") / "export/report.html").as_uri())
    for part, text in [
        (".summary", "Languages measured"),
        ("#advice", "A browser with WebGPU\tq4f16"),
        ("#gates", "at most 2.50%"),
    ]:
        box = page.locator(part).bounding_box()
        assert text in page.inner_text(part)
        assert box["y"] + box["height"] <= 720


@pytest.mark.parametrize("kind", ["tdt", "rnnt"])
def test_the_page_gives_a_transducers_own_text(nemo_source, export, tmp_path, page, kind):
    folder = export(nemo_source(kind), tmp_path / "out", variants="fp32").folder
    with asrport.demo_server(folder, port=0) as other:
        usual, page.server.files = page.server.files, other.files
    (text,) = browser.demo_texts(page, "fp32/wasm", [bundle_clip(folder)])
    page.server.files = usual
    assert letters(text) == source_letters(folder) != ""
