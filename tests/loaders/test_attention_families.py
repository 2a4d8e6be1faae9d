"""Canary and Cohere Transcribe, on stand-ins that their own libraries build."""

import json
import shutil

import numpy as np
import onnx_asr
import pytest
import sherpa_onnx
import soundfile
from nemo.collections.asr.models import ASRModel
from support import attention_models, models, nemo_models
from support.attention_models import lesson
from support.running import HEAVY, cli, letters, run_card, run_graph, source_letters

import asrport
from asrport.client.manifest import read_interface
from asrport.contract.model import Task
from asrport.errors import GateError, OptionError, SourceError
from asrport.loaders import prompts
from asrport.loaders.pretrained import text_decoder
from asrport.speech.clips import Clip
from asrport.validate.observations import clip_pieces

CLIPS = models.short_clips()
SAMPLES = [clip.read(16000) for clip in CLIPS]


@pytest.fixture(scope="module")
def canary(once):
    return once("canary", lambda folder: attention_models.train("canary", folder))


@pytest.fixture(scope="module")
def exported(once, canary, export):
    def get(layout="native"):
        options = {"layout": layout, "variants": "all" if layout == "native" else "q8"}
        return once(f"canary-{layout}", lambda out: export(canary, out, **options))

    return get


@pytest.fixture(scope="module")
def nemo_canary(nemo_source):
    return lambda aggregate: nemo_source("canary-aggregate" if aggregate else "canary")


def test_every_variant_writes_what_it_is_asked(exported):
    report = asrport.verify_bundle(exported()).manifest.validation
    assert (report.all_failures, report.variants["fp32"].exact) == ([], 4)
    for variant in report.variants:
        heard = asrport.Recognizer(exported(), variant).transcribe(SAMPLES)
        assert [one.text for one in heard] == [lesson(clip.script) for clip in CLIPS], variant
    command = ("transcribe", exported(), CLIPS[0].path)
    assert cli(*command, "--target-language", "de", without=HEAVY).stdout.strip() == lesson(
        CLIPS[0].script, "de"
    )
    assert cli(*command, "--no-punctuation").stdout.strip() == lesson(CLIPS[0].script, "en", False)


def test_long_and_live_audio_is_cut_at_its_pauses(exported):
    recognizer, pause = asrport.Recognizer(exported()), np.zeros(32000, np.float32)
    audio = np.concatenate([part for samples in SAMPLES * 2 for part in (samples, pause)])
    found, expected = recognizer.transcribe(audio), [lesson(c.script) for c in CLIPS * 2]
    assert found.text == " ".join(expected)
    assert found.seconds - 2 - len(SAMPLES[-1]) / 16000 - 0.5 < found.words[-3].start
    stream, words, partials = recognizer.stream(), [], set()
    for block in np.array_split(np.concatenate([SAMPLES[0], pause]), 50):
        words += stream.feed(block)
        partials.add(stream.partial)
    assert (" ".join(word.text for word in words), stream.finish()) == (expected[0], [])
    assert expected[0] in partials


def test_a_phrase_gets_its_capitals(exported):
    found = asrport.Recognizer(exported()).transcribe(SAMPLES[0], phrases=["LEAVE", "plead"])
    assert found.text == "please LEAVE the."


def test_what_it_cannot_do_is_refused(exported, canary, bundle, tmp_path):
    with pytest.raises(OptionError, match=r"'zu'\. It has: de, en, es, fr\."):
        asrport.Recognizer(exported()).transcribe(SAMPLES[0], target_language="zu")
    with pytest.raises(OptionError, match="Only a model with an attention decoder"):
        asrport.Recognizer(bundle("tdt")).transcribe(SAMPLES[0], target_language="de")
    with pytest.raises(OptionError, match="demo page cannot run"):
        asrport.export_model(canary, tmp_path / "out", demo=True)
    with pytest.raises(OptionError, match="needs a whole utterance"):
        asrport.export_model(canary, tmp_path / "out", streaming=True)


def test_validation_notices_a_wrong_prompt_that_no_clip_uses(canary, export, tmp_path, monkeypatch):
    def swapped(*arguments):
        settings = prompts.prompt_settings(*arguments)
        return settings | {"languages": settings["languages"] | {"fr": 14}}

    monkeypatch.setattr("asrport.loaders.pretrained.text_decoder.prompt_settings", swapped)
    with pytest.raises(GateError, match="prompts for fr"):
        export(canary, tmp_path / "out", variants="fp32")


def test_validation_notices_a_prompt_that_lacks_the_start_token(
    canary, export, tmp_path, monkeypatch
):
    """The loader works out what `generate()` adds. The reference must see it for itself."""
    folder = shutil.copytree(canary, tmp_path / "canary")
    settings = json.loads((folder / "generation_config.json").read_bytes())
    (folder / "generation_config.json").write_text(
        json.dumps(settings | {"decoder_start_token_id": 4})
    )
    text = asrport.inspect_source(folder).spec.head.text_decoder
    assert text.opening_ids[:2] == (4, attention_models.SPACE)
    maker = text_decoder.prompt_maker
    monkeypatch.setattr(text_decoder, "prompt_maker", lambda processor, _: maker(processor, {}))
    with pytest.raises(GateError, match="prompts for en"):
        export(folder, tmp_path / "out", variants="fp32")


def test_onnx_asr_runs_a_batch(exported):
    model = onnx_asr.load_model("nemo-conformer-aed", exported("onnx-asr"), quantization="int8")
    assert model.recognize(SAMPLES, target_language="de") == [lesson(c.script, "de") for c in CLIPS]
    assert run_card(exported("onnx-asr")) == [lesson(CLIPS[1].script)] * 3


def test_sherpa_onnx_runs_it_with_the_sources_own_prompt(exported):
    folder = exported("sherpa-onnx")
    files = [str(folder / n) for n in ("encoder.int8.onnx", "decoder.int8.onnx", "tokens.txt")]
    recognizer = sherpa_onnx.OfflineRecognizer.from_nemo_canary(*files, tgt_lang="de")
    for clip, samples in zip(CLIPS, SAMPLES, strict=True):
        stream = recognizer.create_stream()
        stream.accept_waveform(16000, samples)
        recognizer.decode_stream(stream)
        assert stream.result.text.strip() == lesson(clip.script, "de")
    assert run_card(folder) == [lesson(CLIPS[1].script)] * 3

    def cached(token, cache):
        audio = {"enc_states": np.ones((1, 3, 256), np.float32), "enc_mask": np.ones((1, 3), bool)}
        step = np.array([[token, 0]], np.int32)
        return run_graph(files[1], decoder_input_ids=step, cache=cache, **audio)["next_cache"]

    # Its prompt lacks the space with which the source's opens.
    empty = np.zeros((1, 0, 256), np.float32)
    whole = cached(7, cached(attention_models.SPACE, empty))
    np.testing.assert_allclose(cached(7, empty), whole, atol=0.05)


@pytest.mark.slow
def test_cohere_gives_its_own_tokens(export, tmp_path):
    made = export(attention_models.save_cohere(tmp_path / "cohere"), tmp_path / "out")
    assert (made.manifest.status, made.manifest.validation.variants["fp32"].exact) == ("passed", 4)
    assert len(set(source_letters(made.folder))) > 10
    heard = cli("transcribe", made.folder, made.folder / "fixture/audio.flac", "--variant", "fp32")
    assert letters(heard.stdout) == source_letters(made.folder)


@pytest.mark.slow
def test_cohere_runs_in_onnx_asr_and_sherpa_onnx(export, tmp_path):
    source = attention_models.train("cohere", tmp_path / "cohere")
    for layout in ("onnx-asr", "sherpa-onnx"):
        made = export(source, tmp_path / layout, layout=layout, variants="fp32")
        assert run_card(made.folder) == [lesson(CLIPS[1].script)] * 3
    model = onnx_asr.load_model("nemo-conformer-aed", tmp_path / "onnx-asr")
    assert model.recognize(SAMPLES, language="de") == [lesson(c.script, "de") for c in CLIPS]


@pytest.mark.parametrize("aggregate", [True, False])
def test_nemos_canary_gives_what_its_transcribe_does(nemo_canary, export, tmp_path, aggregate):
    def add_timing_model(members):
        members["./timestamps_asr_model_weights.ckpt"] = bytes(300 * 10**6 * (not aggregate))

    archive = nemo_models.repacked(
        nemo_canary(aggregate), tmp_path / "a.nemo", None, add_timing_model
    )
    made = export(archive, tmp_path / "out", layout="onnx-asr", variants="fp32")
    archive.unlink()
    assert (made.manifest.status, made.manifest.validation.variants["fp32"].exact) == ("passed", 4)
    languages = sorted(made.manifest.interface.model.language_table.languages)
    assert languages == (["de", "en"] if aggregate else ["de", "en", "es", "fr", "zu"])

    soundfile.write(tmp_path / "a.wav", SAMPLES[0], 16000, "FLOAT")
    model = ASRModel.restore_from(nemo_canary(aggregate)).eval()
    asked = {"source_lang": "de", "target_lang": "en", "pnc": "no"}
    expected = letters(model.transcribe(str(tmp_path / "a.wav"), verbose=False, **asked)[0].text)
    ours = asrport.Recognizer(made.folder).transcribe(
        SAMPLES[0], language="de", target_language="en", punctuation=False
    )
    theirs = onnx_asr.load_model("nemo-conformer-aed", made.folder).recognize(
        SAMPLES[0], language="de", target_language="en", pnc=False
    )
    # A random model never ends, and each stops it at another length.
    assert letters(ours.text)[:50] == letters(theirs)[:50] == expected[:50]
    assert len(set(expected[:50])) > 5


def test_a_fine_tunes_own_defaults_are_kept(nemo_canary, export, tmp_path):
    def with_defaults(**slots):
        turns = {"prompt_defaults": [{"role": "user", "slots": slots}]}
        path = tmp_path / "tuned.nemo"
        return nemo_models.repacked(nemo_canary(True), path, lambda config: config.update(turns))

    archive = with_defaults(source_lang="<|de|>", target_lang="<|en|>", pnc="<|nopnc|>")
    # Another converter's files beside it are no reason to pass the archive over.
    (tmp_path / "config.json").write_text('{"model_type": "other", "nemo_model_type": "canary"}')
    (tmp_path / "model.safetensors").touch()
    assert asrport.inspect_source(tmp_path).format == "nemo"
    made = export(archive, tmp_path / "out", variants="fp32")
    text = made.manifest.interface.model.head.text_decoder
    assert (made.manifest.status, text.prompt(Task())) == (
        "passed",
        text.prompt(Task("de", "en", False)),
    )
    with pytest.raises(SourceError, match="'yue', which its tokenizer lacks"):
        asrport.inspect_source(with_defaults(source_lang="<|yue|>"))


def test_validation_leaves_out_the_pauses_of_a_long_clip(exported, tmp_path):
    pause = np.zeros(20 * 16000, np.float32)
    soundfile.write(
        tmp_path / "a.wav", np.concatenate([SAMPLES[0], pause, pause, SAMPLES[1]]), 16000
    )
    pieces = clip_pieces(Clip("a", tmp_path / "a.wav", None, None), read_interface(exported()))
    assert list(map(len, pieces)) == pytest.approx(list(map(len, SAMPLES[:2])), abs=8000)


def test_each_unsupported_setting_is_listed(nemo_canary, canary, tmp_path):
    def edit(config):
        config |= {"prompt_format": "canary", "transf_encoder": {"num_layers": 2}}
        config["transf_decoder"]["config_dict"] |= {"pre_ln": False, "hidden_act": "gelu"}
        config["loss"]["_target_"] = "os.system"

    with pytest.raises(SourceError) as refusal:
        asrport.inspect_source(nemo_models.repacked(nemo_canary(True), tmp_path / "a.nemo", edit))
    for key in ("prompt_format", "transf_encoder.num_layers", "pre_ln", "hidden_act", "os.system"):
        assert key in str(refusal.value)

    folder = shutil.copytree(canary, tmp_path / "canary")
    config = json.loads((folder / "config.json").read_bytes())
    config["decoder_config"]["num_key_value_heads"] = 1
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(SourceError, match="share keys"):
        asrport.inspect_source(folder)
    (folder / "chat_template.jinja").unlink()
    with pytest.raises(SourceError, match="prompt"):
        asrport.inspect_source(folder)
