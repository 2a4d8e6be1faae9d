"""Each layout, loaded by the runtime that it is for."""

import json
import re
import shutil
from difflib import SequenceMatcher

import numpy as np
import pytest
import soundfile
from support import models
from support.running import python, run_card

import asrport
from asrport.errors import OptionError


def likeness(first, second):
    return SequenceMatcher(None, first, second, autojunk=False).ratio()


@pytest.mark.parametrize("layout", ["native", "onnx-asr", "sherpa-onnx", "transformers-js"])
def test_the_cards_snippets_transcribe(bundle, layout):
    folder = bundle("trained", layout)
    asrport.verify_bundle(folder)
    texts = run_card(folder)
    assert len(texts) == (3 if "onnx" in layout else 2)
    assert texts[0] == texts[1] == "did you remember to water the tomatoes while we were away"
    # sherpa-onnx has another front end, which a model that learnt four clips by heart notices.
    assert likeness(texts[-1], texts[0]) >= (0.6 if layout == "sherpa-onnx" else 1)


@pytest.mark.parametrize("kind", ["tdt", "rnnt", "ctc"])
def test_onnx_asr_emits_the_sources_tokens(bundle, kind):
    import onnx_asr

    folder, clip = bundle(kind, "onnx-asr"), models.short_clips()[2]
    expected = json.loads((folder / "fixture/expected.json").read_text("utf-8"))["clips"][clip.name]
    spoken = "".join(expected["pytorch"]["text"].split())
    for quantization in (None, "int8"):
        model = onnx_asr.load_model(f"nemo-conformer-{kind}", folder, quantization=quantization)
        heard = "".join(model.recognize(clip.read(16000)).replace("<unk>", "").split())
        # transformers' TDT loop has no cap on a frame's tokens, so a random model's runs differ.
        same = re.sub(r"(.)\1+", r"\1", heard)[:4] == re.sub(r"(.)\1+", r"\1", spoken)[:4]
        assert heard if quantization else same if kind == "tdt" else heard == spoken


SHERPA = """
import sherpa_onnx, soundfile
recognizer = sherpa_onnx.OfflineRecognizer.from_transducer(
    "encoder.onnx", "decoder.onnx", "joiner.onnx", "tokens.txt", model_type="nemo_transducer")
stream = recognizer.create_stream()
stream.accept_waveform(16000, soundfile.read("fixture/audio.flac", dtype="float32")[0])
recognizer.decode_stream(stream)
print(len(stream.result.tokens), len(stream.result.durations))
"""


@pytest.mark.parametrize(("kind", "name"), [("tdt", "my-model"), ("rnnt", "not-tdt")])
def test_sherpa_tells_tdt_whatever_the_name(source, export, tmp_path, kind, name):
    model = shutil.copytree(source(kind), tmp_path / name)
    folder = export(model, tmp_path / "out", layout="sherpa-onnx").folder
    tokens, durations = map(int, python("-c", SHERPA, cwd=folder).stdout.split())
    assert tokens > 0
    assert durations == (tokens if kind == "tdt" else 0)
    assert all(run_card(folder))
    assert not list(folder.glob("*.data"))


@pytest.mark.parametrize("head", ["ctc", "transducer"])
def test_sherpa_streams(streaming_nemo, export, tmp_path, head):
    options = {"layout": "sherpa-onnx", "streaming": True, "head": head, "context": (70, 13)}
    folder = export(streaming_nemo, tmp_path / "out", **options).folder
    # The clip that this random model's blank was tuned on, so that it emits varied tokens.
    soundfile.write(folder / "fixture/audio.flac", models.short_clips()[0].read(16000), 16000)
    ours, _, theirs = run_card(folder)
    # Its front end and its first window differ from NeMo's, so only the gist can be the same.
    assert len(set(theirs) & set(ours)) > 0.6 * len(set(ours)) > 3
    scores = np.loadtxt(
        folder / "bpe.vocab", usecols=1, delimiter="\t", comments=None, encoding="utf-8"
    )
    assert (len(scores), scores.min() < 0) == (131, True)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"layout": "onnx-asr"}, "always normalises"),
        ({"layout": "transformers-js"}, "CTC models only"),
        ({"layout": "onnx-asr", "streaming": True}, "does not stream"),
    ],
)
def test_what_a_runtime_would_get_wrong_is_refused(streaming_nemo, tmp_path, options, reason):
    with pytest.raises(OptionError, match=reason):
        asrport.export_model(streaming_nemo, tmp_path / "out", **options)
