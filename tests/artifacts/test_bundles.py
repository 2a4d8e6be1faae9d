"""What a bundle holds, and that damage to it is found."""

import json
import re
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.bundles import rehash
from support.running import HEAVY, WITHOUT, cli, letters, python, source_letters

import asrport
from asrport.artifacts import pages
from asrport.artifacts.manifest import files_in, read_manifest, write_manifest
from asrport.contract.versions import MANIFEST_NAME, MANIFEST_VERSION
from asrport.errors import BundleError

# The manifest's objects whose keys are data, not field names.
TABLES = {"files", "libraries", "variants", "graphs", "preference", "gates", "license_terms"}
TABLES |= {"drift_by_language", "drift_by_length"}
WEIGHTS = "onnx/encoder_model.onnx_data"


def test_the_manifest_lists_every_file_and_no_local_path(bundle, workspace):
    folder, manifest = bundle("tdt"), read_manifest(bundle("tdt"))
    listed = {file.path for file in manifest.files}
    assert listed == set(files_in(folder)) - {MANIFEST_NAME}
    assert listed >= {
        *("README.md", "NOTICE", "config.json", "generation_config.json", "processor_config.json"),
        *("preprocessor_config.json", "tokenizer.json", "tokenizer_config.json", "export/tdt.py"),
        *(
            f"fixture/{name}.npy"
            for name in ("input_features", "attention_mask", "encoder_outputs")
        ),
        *("fixture/audio.flac", "fixture/mel_filters.npy", "fixture/expected.json"),
    }
    for name in files_in(folder):
        content = (folder / name).read_bytes()
        assert str(workspace).encode() not in content
        assert str(Path(asrport.__file__).parent).encode() not in content
        assert (folder / name).stat().st_mode == (workspace / "clips.done").stat().st_mode


def test_the_keys_that_slicc_ortllama_reads(bundle):
    config, generation, features, tokenizer = (
        json.loads((bundle("tdt") / f"{name}.json").read_text("utf-8"))
        for name in ("config", "generation_config", "preprocessor_config", "tokenizer")
    )
    keys = (
        "model_type",
        "blank_token_id",
        "durations",
        "decoder_hidden_size",
        "num_decoder_layers",
    )
    assert [config[key] for key in keys] == ["parakeet_tdt", 57, [0, 1, 2, 3, 4], 64, 2]
    assert generation["decoder_start_token_id"] == tokenizer["added_tokens"][-1]["id"] == 57
    assert tokenizer["model"]["vocab"]["▁a"] == 28
    keys = ("feature_size", "n_fft", "leading_silence_seconds", "log_zero_guard_value", "mel_fmax")
    assert [features[key] for key in keys] == [80, 512, 0, 2**-24, 8000]


@pytest.mark.parametrize("kind", ["tdt", "rnnt", "trained"])
def test_the_shipped_client_runs_without_asrport(bundle, kind):
    folder = bundle(kind)
    (script,) = folder.glob("export/*.py")
    arguments = (script, folder, folder / "fixture/audio.flac", "--variant", "fp32")
    heard = python(
        "-c", WITHOUT, f"asrport,soundfile,pydantic,{HEAVY}", *arguments, env={"LC_ALL": "C"}
    )
    assert heard.stdout.strip() == asrport.Recognizer(folder, "fp32").transcribe(arguments[2]).text
    # A random model ends in a loop, in which the source gives up and a transcription goes on.
    length = 10 if kind == "tdt" else 20
    assert letters(heard.stdout)[:length] == source_letters(folder)[:length] != ""


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (None, "missing"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "changed"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
    ],
)
def test_verify_names_each_bad_file(own_bundle, damage, cause):
    for name in (WEIGHTS, "tokens.json"):
        path = own_bundle / name
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    refusal = cli("verify", own_bundle, "--quick", without=HEAVY, ok=False).stderr
    assert f"{WEIGHTS}: {cause}" in refusal
    assert f"tokens.json: {cause}" in refusal


def test_verify_replays_the_fixture(own_bundle):
    (own_bundle / WEIGHTS).write_bytes(bytes((own_bundle / WEIGHTS).stat().st_size))
    rehash(own_bundle)
    asrport.verify_bundle(own_bundle, quick=True)
    with pytest.raises(BundleError, match=r"encoder_model\.onnx: its output on the fixture"):
        asrport.verify_bundle(own_bundle)
    rehash(own_bundle, without=[WEIGHTS])
    with pytest.raises(BundleError, match="external data"):
        asrport.verify_bundle(own_bundle)


def test_verify_stays_inside_the_bundle(own_bundle, tmp_path):
    (own_bundle / "NOTICE").rename(tmp_path / "secret")
    (own_bundle / "NOTICE").symlink_to(tmp_path / "secret")
    with pytest.raises(BundleError, match="leads out of the bundle"):
        asrport.verify_bundle(own_bundle)
    text = (own_bundle / MANIFEST_NAME).read_text("utf-8")
    for path in (
        "../secret",
        str(tmp_path / "secret"),
        "onnx/../../secret",
        "C:secret",
        "..\\secret",
    ):
        (own_bundle / MANIFEST_NAME).write_text(text.replace('"NOTICE"', json.dumps(path)), "utf-8")
        with pytest.raises(BundleError, match="outside the bundle"):
            asrport.verify_bundle(own_bundle)


@pytest.mark.parametrize("version", range(1, MANIFEST_VERSION + 1))
def test_a_bundle_of_every_version_still_opens(tmp_path, version):
    with tarfile.open(Path(__file__).parents[1] / f"bundles/version-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    manifest = asrport.verify_bundle(tmp_path).manifest
    assert (manifest.manifest_version, manifest.status) == (version, "passed")
    expected = json.loads((tmp_path / "fixture/expected.json").read_text("utf-8"))["clips"][
        "fixture"
    ]
    heard = asrport.Recognizer(tmp_path, "fp32").transcribe(tmp_path / "fixture/audio.flac")
    assert heard.text[:40] == expected["pytorch"]["text"][:40] != ""
    assert asrport.push_bundle(tmp_path, "me/model", dry_run=True).uploaded
    assert manifest.validation.variants["fp32"].gates["snr_db"].limit == 80
    assert "any runtime" in pages.card(manifest).decode()


def test_keys_and_variants_of_a_later_release_are_passed_over(own_bundle):
    def extended(node, is_table=False):
        if isinstance(node, list):
            return [extended(item) for item in node]
        if not isinstance(node, dict):
            return node
        children = {key: extended(value, key in TABLES) for key, value in node.items()}
        return children if is_table else children | {"novelty": [1]}

    text = (own_bundle / MANIFEST_NAME).read_text("utf-8").replace('"q4"', '"q3"')
    manifest = extended(json.loads(text)) | {"manifest_version": MANIFEST_VERSION + 0.1}
    (own_bundle / MANIFEST_NAME).write_text(json.dumps(manifest))
    assert "q3" in read_manifest(own_bundle).variants
    assert asrport.Recognizer(own_bundle, "q3").engine.encoder.spec.path.endswith("_q4.onnx")
    assert asrport.push_bundle(own_bundle, "me/model", dry_run=True).uploaded


def test_a_newer_manifest_asks_for_an_upgrade(tmp_path):
    (tmp_path / MANIFEST_NAME).write_text(json.dumps({"manifest_version": MANIFEST_VERSION + 1}))
    for open_bundle in (asrport.verify_bundle, asrport.Recognizer):
        with pytest.raises(BundleError, match=f"version {MANIFEST_VERSION + 1}.*Upgrade asrport"):
            open_bundle(tmp_path)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(data=st.data())
def test_an_edited_manifest_reads_back_or_is_refused(bundle, tmp_path_factory, data):
    manifest = node = json.loads((bundle("tdt") / MANIFEST_NAME).read_text("utf-8"))
    while isinstance(node, dict | list) and node:
        parent, key = (
            node,
            data.draw(st.sampled_from([*node] if isinstance(node, dict) else range(len(node)))),
        )
        node = parent[key] if data.draw(st.integers(0, 4)) else None
    parent[key] = data.draw(json_values)
    folder = tmp_path_factory.mktemp("manifest")
    (folder / MANIFEST_NAME).write_text(json.dumps(manifest))
    try:
        parsed = read_manifest(folder)
    except BundleError as refusal:
        assert MANIFEST_NAME in str(refusal)
    else:
        write_manifest(folder, parsed)
        assert read_manifest(folder) == parsed


hostile = st.lists(
    st.sampled_from(
        [
            *(
                "\n---\n",
                "<script>",
                "[a](http://b.c)",
                "![a](b)",
                "|",
                "`",
                "# ",
                "*a*",
                "_a_",
                "{{ 7 }}",
            ),
            *("\nprivate: true", '"', "'", "\\", "&amp;", "ж", " ", "\u2028", "- ", "x"),
        ]
    ),
    min_size=1,
    max_size=5,
).map(lambda parts: "x" + "".join(parts) + "x")


def card_with(manifest, text):
    settings = {"name": text, "license": text, "languages": (text,), "attribution": (text,)}
    changes = {
        "settings": manifest.settings.model_copy(update=settings),
        "source": replace(manifest.source, name=text),
        "validation": manifest.validation.model_copy(update={"clip_set": text, "failures": [text]}),
        "status": "failed",
    }
    card = ModelCard(pages.card(manifest.model_copy(update=changes)).decode())
    return card.data.to_dict(), MarkdownIt().enable("table").render(card.text)


@given(text=hostile)
def test_a_sources_text_stays_text_in_the_card(bundle, text):
    manifest = read_manifest(bundle("tdt"))
    (header, page), (plain_header, plain_page) = card_with(manifest, text), card_with(manifest, "x")
    assert header == plain_header | {"license": text, "language": [text]}
    assert re.findall(r"<\w+", page) == re.findall(r"<\w+", plain_page)


def test_the_card_has_hub_metadata(bundle):
    manifest = read_manifest(bundle("trained"))
    settings = manifest.settings.model_copy(update={"license": "mit", "languages": ("en", "no")})
    changes = {"settings": settings, "source": replace(manifest.source, repo="some/model")}
    card = pages.card(manifest.model_copy(update=changes)).decode()
    assert (
        yaml.safe_load(card.split("---\n")[1]).items()
        >= {
            "license": "mit",
            "language": ["en", "no"],
            "base_model": "some/model",
            "base_model_relation": "quantized",
            "pipeline_tag": "automatic-speech-recognition",
        }.items()
    )
    assert all(file.sha256 in card for file in manifest.files)


def test_a_local_fine_tunes_card_takes_the_recipes_words(source, export, tmp_path):
    (tmp_path / "r.toml").write_text(
        'description = "A **bold** [link](https://example.com).\\n\\n- one"\n'
        'base_model = "nvidia/parakeet-tdt-0.6b-v3"\ntags = ["medical"]\ndatasets = ["me/talks"]\n'
        'license = "mit"\nlanguages = ["en"]\n[source]\nlocation = "a/b"\n'
        "[gates.min_snr_db]\nq8 = 9"
    )
    made = export(tmp_path / "r.toml", tmp_path / "out", source=source("trained"))
    card = ModelCard.load(made.folder / "README.md")
    assert (card.data.base_model, card.data.datasets) == (
        "nvidia/parakeet-tdt-0.6b-v3",
        ["me/talks"],
    )
    assert "medical" in card.data.tags
    assert "A **bold** [link](https://example.com).\n\n- one" in card.text
    assert "(at least 80.0 dB) |" in card.text
    assert "(at least 9.0 dB, loosened)" in card.text
    assert "do not name their language" in card.text
    assert "mit, as the export's recipe states" in card.text


def test_the_report_marks_and_escapes_differing_words(source, clips, export, tmp_path):
    own = shutil.copytree(clips, tmp_path / "clips")
    listing = (
        (own / "manifest.jsonl").read_text().replace('"text": "', '"text": "<script>x</script> ')
    )
    (own / "manifest.jsonl").write_text(listing)
    made = export(source("ctc"), tmp_path / "out", clips=own, variants="q4")
    page = (made.folder / pages.REPORT).read_text("utf-8")
    assert "&lt;script&gt;x" in page
    assert "<script" not in page
    assert page.count("<del>") > 1
