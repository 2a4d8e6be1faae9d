"""Nemotron, unified and end-of-utterance models, on stand-ins that their own libraries build."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile
import torch
from nemo.collections.asr.models import ASRModel
from nemo.collections.asr.parts.utils import streaming_utils
from support import models
from support.running import cli, letters, source_letters

import asrport
from asrport.errors import GateError, OptionError
from asrport.export import folding
from asrport.speech.sets import built_in

SAMPLES = models.short_clips()[0].read(16000)


@pytest.fixture(scope="module")
def nemotron(once):
    return lambda prompts: once(
        f"nemotron-{prompts}", lambda out: models.save_nemotron(out, prompts and models.LANGUAGES)
    )


@pytest.mark.parametrize(
    ("prompts", "options"),
    [
        (True, {}),
        (True, {"streaming": True, "context": (56, 3)}),
        (False, {"streaming": True, "context": (56, 0)}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_transformers_nemotron_gives_its_own_tokens(nemotron, export, tmp_path, prompts, options):
    made = export(nemotron(prompts), tmp_path / "out", **options)
    clips = json.loads((made.folder / "fixture/expected.json").read_bytes())["clips"]
    report = made.manifest.validation
    tokens = {letter for clip in clips for letter in source_letters(made.folder, clip)}
    assert (made.manifest.status, report.variants["fp32"].exact, len(tokens) > 5) == (
        "passed",
        4,
        True,
    )
    heard = cli("transcribe", made.folder, made.folder / "fixture/audio.flac", "--variant", "fp32")
    assert letters(heard.stdout)[:20] == source_letters(made.folder)[:20]
    assert asrport.inspect_source(nemotron(prompts)).contexts == ((56, 13), (56, 3), (56, 0))


@torch.no_grad()
@pytest.mark.parametrize(("asked", "name"), [(None, "auto"), ("ja", "ja-JP"), ("DE_at", "de")])
def test_a_language_is_nemos_own_prompt(prompted, nemo_source, asked, name):
    model = ASRModel.restore_from(nemo_source("prompted")).eval()
    model.encoder.set_default_att_context_size([70, 6])
    frames, lengths = model(
        input_signal=torch.from_numpy(SAMPLES)[None],
        input_signal_length=torch.tensor([len(SAMPLES)]),
        prompt_indices=torch.tensor([models.LANGUAGES[name]]),
    )
    expected = model.decoding.rnnt_decoder_predictions_tensor(frames, lengths)[0].text
    recognizer = asrport.Recognizer(prompted, "fp32")
    heard = recognizer.transcribe(SAMPLES, language=asked).text
    assert letters(heard) == letters(expected.replace("<fa-IR>", "")) != ""
    assert heard != recognizer.transcribe(SAMPLES, language="en").text


def test_an_unknown_language_is_refused_with_the_list(prompted, nemo_source, source, tmp_path):
    with pytest.raises(OptionError, match=r"'fr'\. It has: auto, de, en-GB, en-US, ja-JP"):
        asrport.Recognizer(prompted).stream(language="fr")
    with pytest.raises(OptionError, match="takes no language prompt"):
        asrport.export_model(source("tdt"), tmp_path / "out", language="en")
    with pytest.raises(OptionError, match="language prompt"):
        asrport.export_model(nemo_source("prompted"), tmp_path / "out", layout="sherpa-onnx")


def test_validation_notices_a_wrong_prompt_that_is_not_the_default(
    nemotron, export, tmp_path, monkeypatch
):
    def swapped(spec, read):
        folded = folding._head(spec, read)
        return folded | {"prompts.weight": folded["prompts.weight"][[1, 0, *range(2, 8)]]}

    monkeypatch.setitem(folding._PARTS, "head", swapped)
    shutil.copy(models.short_clips()[0].path, tmp_path / "a.opus")
    row = json.dumps({"audio_filepath": "a.opus", "lang": "en"})
    (tmp_path / "clips.jsonl").write_text(f"{row}\n{row}\n")
    with pytest.raises(GateError, match="fp32"):
        export(nemotron(True), tmp_path / "out", variants="fp32", clips=tmp_path / "clips.jsonl")


def test_a_stream_reports_each_end_and_goes_on_afresh(nemo_source, export, tmp_path):
    model = ASRModel.restore_from(nemo_source("ending")).eval()
    model.encoder.set_default_att_context_size([70, 1])
    samples = built_in("validation").clips[20].read(16000)[:200_000]
    # The two endings take the places of the model's two favourite tokens.
    frames = model(
        input_signal=torch.from_numpy(samples)[None],
        input_signal_length=torch.tensor([len(samples)]),
    )
    spoken = model.decoding.rnnt_decoder_predictions_tensor(*frames)[0].y_sequence.tolist()
    favourites = [token for token, _ in Counter(spoken).most_common(2)]
    for tensor in model.joint.joint_net[-1].parameters():
        tensor.data[[1, 2, *favourites]] = tensor.data[[*favourites, 1, 2]]
    model.save_to(str(tmp_path / "eou.nemo"))
    options = {"streaming": True, "context": (70, 1), "variants": "fp32"}
    recognizer = asrport.Recognizer(
        export(tmp_path / "eou.nemo", tmp_path / "out", **options).folder
    )
    decoder, fresh_after = recognizer.engine.head.open_decoder(recognizer.engine.graphs), set()
    encoded = recognizer.engine.encode(*recognizer.front_end(samples))
    decoder.receive(encoded)
    while decoder.can_step:
        decoder.take(token := int(decoder.look().argmax()))
        if token != decoder.blank_id and not decoder.state["hidden"].any():
            fresh_after.add(token)
    assert fresh_after == {1, 2}

    stream, words, events = recognizer.stream(), [], []
    for block in np.array_split(samples, 100):
        words += stream.feed(block)
        events += stream.take_events()
    words, events = words + stream.finish(), events + stream.take_events()
    kinds = {1: "end_of_utterance", 2: "end_of_backchannel"}
    assert [e.kind for e in events] == [kinds[e.token] for e in decoder.pending if e.token in kinds]
    assert words[-1].start > events[0].seconds, events
    assert "EO" not in "".join(word.text for word in words)

    soundfile.write(tmp_path / "talk.wav", samples, 16000, "FLOAT")
    with (tmp_path / "talk.wav").open("rb") as talk:
        lines = cli(
            "transcribe", tmp_path / "out", "-", "--partial", stdin=talk
        ).stdout.splitlines()
    assert [event for line in lines for event in json.loads(line)["events"]] == [*map(vars, events)]


@torch.no_grad()
def test_a_unified_model_streams_as_nemos_buffer_does(nemo_source, export, tmp_path):
    sizes, source = (70, 7, 7), nemo_source("unified")
    assert asrport.inspect_source(source).contexts[:3] == ((-1, -1), (70, 1, 0), (70, 1, 7))
    made = export(source, tmp_path / "out", context=sizes, variants="fp32")
    assert made.manifest.validation.variants["fp32"].exact == 4

    model = ASRModel.restore_from(source).eval()
    model.encoder.set_default_att_context_size(list(sizes))
    context = streaming_utils.ContextSize(*(1280 * size for size in sizes))
    buffer = streaming_utils.StreamingBatchedAudioBuffer(1, context, torch.float32, "cpu")
    samples = np.concatenate([SAMPLES, SAMPLES[::-1]])
    edges = range(context.chunk + context.right, len(samples), context.chunk)
    *steps, _ = torch.from_numpy(samples)[None].tensor_split(list(edges), 1)
    chunks = []
    for step in steps:
        buffer.add_audio_batch_(step, torch.tensor([step.shape[1]]), False, torch.tensor([False]))
        frames, _ = model(
            input_signal=buffer.samples, input_signal_length=buffer.context_size_batch.total()
        )
        chunks.append(frames[:, :, buffer.context_size.left // 1280 :][:, :, : sizes[1]])
    frames = torch.cat(chunks, 2)
    best = model.decoding.rnnt_decoder_predictions_tensor(frames, torch.tensor([frames.shape[2]]))

    stream, words = asrport.Recognizer(made.folder).stream(), []
    for block in np.array_split(samples, 37):
        words += stream.feed(block)
    heard = "".join(word.text for word in words) + stream.partial
    assert letters(heard) == letters(best[0].text.replace("<fa-IR>", "")) != ""
    whole = "".join(word.text for word in words + stream.finish())
    assert whole.startswith(heard.replace(" ", ""))
    assert stream._decoder.frame == -(-(len(samples) // 160) // 8)
