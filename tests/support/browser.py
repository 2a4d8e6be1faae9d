"""Headless Chromium on a bundle that is served from loopback."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import sync_playwright

import asrport

PACKAGES = Path(__file__).parents[1] / "browser"
MODULES = PACKAGES / "node_modules"
FLAGS = (
    "--enable-unsafe-webgpu --use-webgpu-adapter=swiftshader --enable-features=Vulkan "
    "--use-angle=swiftshader --use-fake-ui-for-media-stream --use-fake-device-for-media-stream "
    "--disable-quic --disable-background-networking --disable-component-update"
)
HEAVY_OPERATORS = {"MatMul", "MatMulNBits", "Conv", "Gemm", "Softmax", "GatherElements"}
HEAVY_OPERATORS |= {"LayerNormalization", "Transpose", "Sigmoid", "QuickGelu", "Split"}


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def translate_path(self, path):
        return super().translate_path(path.removeprefix("/bundle"))


@contextmanager
def page_on(folder, runtime_of="", is_demo=False, flags=FLAGS):
    """Requests for onnxruntime-web are answered from node_modules, and no other leaves loopback.

    `page.server` is `asrport demo`'s if `is_demo`, and else one that serves the folder as it is.
    """
    # As Node finds it: a package has its own copy only where it needs another version.
    own = MODULES / runtime_of / "node_modules/onnxruntime-web/dist"
    dist = own if own.exists() else MODULES / "onnxruntime-web/dist"

    def answer(route):
        if re.search(r"/onnxruntime-web@[^/]+/dist/", route.request.url):
            path = dist / route.request.url.rpartition("/")[2]
            return route.fulfill(path=path, headers={"Access-Control-Allow-Origin": "*"})
        return route.abort()

    if is_demo:
        server = asrport.demo_server(folder, port=0)
    else:
        handler = functools.partial(QuietHandler, directory=folder)
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    with server, sync_playwright() as playwright, tempfile.TemporaryDirectory() as profile:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        context = playwright.chromium.launch_persistent_context(
            profile,
            executable_path=shutil.which("chromium"),
            args=flags.split(),
            env={name: value for name, value in os.environ.items() if name != "VK_ICD_FILENAMES"},
            base_url=f"http://127.0.0.1:{server.server_port}",
        )
        context.set_default_timeout(180_000)
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), answer)
        page = context.new_page()
        page.server = server
        yield page
        context.close()
        server.shutdown()


def demo_texts(page, choice, clips):
    """`choice` is as in q8/wasm."""
    page.goto("/demo.html")
    page.select_option("#variant", choice)
    texts = []
    for clip in clips:
        page.set_input_files("#file", clip.path)
        texts.append(finished_text(page))
    return texts


def finished_text(page):
    page.locator("#status", has_text=re.compile("^(Done|Failed)")).wait_for()
    assert page.inner_text("#status").startswith("Done"), page.inner_text("#status")
    return page.inner_text("#transcript")


def _card_snippet_texts(folder, package, prelude, clips):
    """Runs the JavaScript on a bundle's card, whose last line turns `samples` into `text`."""
    (snippet,) = re.findall(r"(?s)```js\n(.*?)```", (folder / "README.md").read_text("utf-8"))
    *loading, last = snippet.splitlines()
    hearing = f"export async function hear(samples) {{ {last} return text; }}"
    code = "\n".join([prelude, *loading, hearing])
    bundler = [MODULES / ".bin/esbuild", "--bundle", "--format=esm", "--log-level=error"]
    script = subprocess.run(
        bundler, input=code.encode(), cwd=PACKAGES, capture_output=True, check=True
    )
    with page_on(folder, package) as page:
        page.route(
            "**/snippet.js",
            lambda route: route.fulfill(body=script.stdout, content_type="text/javascript"),
        )
        page.goto("/fixture/")
        call = """async (data) => (await import("/snippet.js")).hear(
            new Float32Array(Uint8Array.fromBase64(data).buffer))"""
        return [page.evaluate(call, b64encode(clip.read(16000)).decode()) for clip in clips]


def parakeet_js_texts(folder, clips):
    return _card_snippet_texts(folder, "parakeet.js", "const base = location.origin;", clips)


def transformers_js_texts(folder, clips):
    prelude = """import { env } from "@huggingface/transformers";
    Object.assign(env, { allowLocalModels: true, allowRemoteModels: false, localModelPath: "/" });
    const model = "bundle";"""
    return _card_snippet_texts(folder, "@huggingface/transformers", prelude, clips)


def heavy_operators_on_the_cpu(page, graph_path):
    """By onnxruntime-web's own account of where it placed each node."""
    lines = []
    page.on("console", lambda message: lines.append(message.text))
    page.goto("/fixture/")
    page.evaluate(
        """async (path) => {
        const ort = await import("https://localhost/onnxruntime-web@local/dist/ort.webgpu.min.mjs");
        ort.env.logLevel = "verbose";
        const externalData = [{ path: path.split("/").pop() + "_data", data: path + "_data" }];
        const options = { executionProviders: ["webgpu"], externalData, logSeverityLevel: 0 };
        await ort.InferenceSession.create(path, options);
    }""",
        f"/{graph_path}",
    )
    placed, provider = {}, None
    for line in (line for line in lines if "VerifyEachNodeIsAssignedToAnEp" in line):
        if heading := re.search(r"placed on \[(\w+)\]", line):
            provider = heading[1]
            placed[provider] = []
        elif node := re.search(r"\]\s+(\w+) \(", line):
            placed[provider].append(node[1])
    assert "WebGpuExecutionProvider" in placed, lines[-5:]
    return HEAVY_OPERATORS & set(placed.get("CPUExecutionProvider", []))
