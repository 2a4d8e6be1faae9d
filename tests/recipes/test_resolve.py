"""Recipes and options."""

import pytest
from support.running import HEAVY, cli

from asrport.errors import OptionError
from asrport.recipes.resolve import list_recipes, resolve_recipe

BARK = list_recipes()["bark"].source


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--variants q8,int3", "Unknown variant 'int3'"),
        ("--layout coreml", "Unknown layout"),
        ("--skip-padding", "needs --fixed-frames"),
        ("--fixed-frames 0", "fixed_frames"),
        ("--context 70", "LEFT,RIGHT"),
        ("--layout onnx-asr --max-shard-size 1GB", "reads no shards"),
        ("--max-shard-size big", "such as 500MB"),
        ("--max-shard-size 2048,5MB", "such as 500MB"),
        ("--demo --streaming", "does not stream"),
        ("--private", "need --push"),
        ("--push me/model --no-validate", "need validation"),
        ("--push not-a-repo", "OWNER/NAME"),
    ],
)
def test_wrong_options_are_refused_before_torch_or_the_hub(hub, tmp_path, arguments, message):
    options = {"without": HEAVY, "env": hub.environment, "cwd": tmp_path, "ok": False}
    assert message in cli("export", "some/model", *arguments.split(), **options).stderr
    assert not hub.requests


def test_help_imports_nothing_heavy():
    assert "--variants" in cli("export", "--help", without=f"{HEAVY},numpy,pydantic,rich").stdout


def test_recipes_resolve():
    bark = resolve_recipe("bark", rev="85db2ad", variants="all")
    assert (bark.variants, bark.source.revision) == (("fp32", "fp16", "q8", "q4f16"), BARK.revision)
    assert resolve_recipe("a/b", variants=" Q4, fp32 ").variants == ("fp32", "q4")
    assert (resolve_recipe("a/b").variants, resolve_recipe("fa32m").variants) == (
        ("fp32", "q8"),
        ("fp32",),
    )
    other = resolve_recipe("fa32m", source="mine.nemo")
    assert (other.source.file, other.description) == (None, "")
    assert (other.source.sha256, other.clips, other.fixed_frames) == (None, None, 2005)


def test_barks_licence_and_credits_are_only_barks():
    assert resolve_recipe("bark", rev="85db2ad").license == "cc-by-4.0"
    for other in (resolve_recipe("bark", source="some/other"), resolve_recipe("bark", rev="main")):
        assert (other.license, other.attribution) == (None, ())


def test_an_option_turns_off_what_a_recipe_turns_on(source, tmp_path):
    switches = "streaming = true\ndemo = true\nskip_padding = true\n"
    (tmp_path / "r.toml").write_text(f"{switches}[source]\nlocation = '{source('ctc')}'")
    options = ("--no-streaming", "--no-demo", "--no-skip-padding", "--no-validate")
    cli("export", "r.toml", *options, "--variants", "fp32", cwd=tmp_path)
    assert not (tmp_path / "out/r/demo.html").exists()


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("max_drift.q8 = 3", "max_drift.q8: expected a fraction below 1"),
        ("max_wer_increase = 2", "max_wer_increase: expected a fraction"),
        ("min_snr_db.q8 = nan", "min_snr_db.q8"),
        ("max_drift.int8 = 0.01", "Unknown variant 'int8'"),
    ],
)
def test_a_gate_that_could_not_fail_is_refused(tmp_path, gate, message):
    (tmp_path / "r.toml").write_text(f"[source]\nlocation = 'a/b'\n[gates]\n{gate}")
    with pytest.raises(OptionError, match=message):
        resolve_recipe(tmp_path / "r.toml")


def test_files_in_the_hubs_cache_get_readable_names(tmp_path):
    assert resolve_recipe(tmp_path / "models--me--my-model/snapshots/0a1b2c").name == "my-model"
    (tmp_path / "mine.nemo").symlink_to(tmp_path / "0a1b2c")
    assert resolve_recipe(tmp_path / "mine.nemo").name == "mine"


def test_a_misspelt_recipe_key_is_named(tmp_path):
    (tmp_path / "r.toml").write_text(
        '\ufeffvarients = ["q8"]\r\n[source]\r\nlocation = "a/b"', "utf-8"
    )
    with pytest.raises(OptionError, match="varients: there is no such setting"):
        resolve_recipe(tmp_path / "r.toml")


def test_a_bundles_recipe_makes_the_same_graphs(bundle, source, export, tmp_path):
    made = export(bundle("tdt") / "export/recipe.toml", tmp_path / "out", source=source("tdt"))
    for path in bundle("tdt").glob("onnx/*"):
        assert path.read_bytes() == (made.folder / "onnx" / path.name).read_bytes()


@pytest.mark.parametrize("value", ['"int8"', '{ q8 = "int8" }', "8"])
def test_a_wrong_decoder_gets_one_plain_message(tmp_path, value):
    (tmp_path / "a.toml").write_text(f'decoder = {value}\n[source]\nlocation = "a/b"')
    with pytest.raises(OptionError, match=r"toml: decoder: expected fp32 or q8, or a table[^;]*$"):
        resolve_recipe(tmp_path / "a.toml")
