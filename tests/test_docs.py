"""Runs the manual's commands and snippets, with tiny models behind the names that it uses."""

import json
import re
import shutil
from pathlib import Path

import soundfile
from support import models
from support.running import python

ROOT = Path(__file__).parents[1]
# In the order in which one page uses what another made. The last empties the cache.
PAGES = "variants shipping browser transcribing publishing recipes validation runtimes"
PAGES += " streaming canary python bundles exporting"
# One process for all of them, since importing torch and NeMo takes longer than a tiny export.
RUN_ALL = """
import json, shlex, subprocess, sys
from asrport.cli import main
from asrport.use.demo import DemoServer
from asrport.speech import folders, sets
DemoServer.serve_forever = lambda server: None
sets.read_clips = lambda path: folders.read_clips(path)[:6]  # enough for a tiny model
for language, code in json.load(sys.stdin):
    print(code, file=sys.stderr)
    if language == "python":
        exec(code, {})
    for line in code.splitlines() if language == "sh" else ():
        program, *arguments = shlex.split(line, comments=True)
        if program == "asrport":
            main(arguments, standalone_mode=False)
        else:
            subprocess.run([sys.executable, *arguments], check=True)
"""


def blocks(page):
    return re.findall(r"(?s)```(sh|python|toml)\n(.*?)```", page.read_text("utf-8"))


def test_the_manuals_examples_run(hub, source, nemo_source, workspace, clips, tmp_path):
    hub.host("nvidia/parakeet-tdt-0.6b-v3", source("tdt"))
    kinds = {"my_finetune": "streaming", "streaming": "streaming", "unified": "unified"}
    for name, kind in (kinds | {"canary-1b-v2": "canary"}).items():
        shutil.copy(nemo_source(kind), tmp_path / f"{name}.nemo")
    shutil.copytree(clips, tmp_path / "my_clips")
    soundfile.write(tmp_path / "talk.mp3", models.short_clips()[0].read(16000), 16000)
    (tmp_path / "names.txt").write_text("Parcel\n")
    examples = [block for name in PAGES.split() for block in blocks(ROOT / f"docs/{name}.md")]
    examples += [b for b in blocks(ROOT / "README.md") if not b[1].startswith("python3 -m venv")]
    (recipe,) = (code for language, code in examples if language == "toml")
    (tmp_path / "my_recipe.toml").write_text(recipe)
    # `asrport cache clear` must not empty the cache that the other tests are using.
    for traced in workspace.glob("cache/asrport/steps/trace-*"):
        shutil.copytree(traced, tmp_path / "cache/asrport/steps" / traced.name)
    environment = hub.environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    output = python("-c", RUN_ALL, input=json.dumps(examples), cwd=tmp_path, env=environment).stdout
    made = {path.parent.name for path in tmp_path.glob("out/*/export_manifest.json")}
    assert made == {*kinds, "parakeet", "mine", "my-model", "sherpa", "canary", "api"}
    printed = ("Real-time factor", "Pushed", "intact", "WEBVTT", "Word errors", "Open http")
    assert all(text in output for text in printed)


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        assert page.stem in (*PAGES.split(), "README") or not blocks(page)
        for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            headings = re.findall(
                r"(?m)^#+ (.*)", (page.parent / (path or page.name)).read_text("utf-8")
            )
            assert not anchor or anchor in [h.lower().replace(" ", "-") for h in headings], (
                page,
                anchor,
            )
