"""Each layout, loaded by the runtime that it is for."""

from difflib import SequenceMatcher

import pytest
from support import models
from support.running import letters, run_card, source_letters
from support.runtimes import in_onnx_asr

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
def test_onnx_asr_gives_the_sources_text(nemo_source, export, tmp_path, kind):
    folder = export(nemo_source(kind), tmp_path / "out", layout="onnx-asr").folder
    clips = models.short_clips()
    expected = [source_letters(folder, clip.name) for clip in clips]
    fp32, int8 = (
        [letters(recognize(clip.read(16000)).text) for clip in clips]
        for recognize in (in_onnx_asr(folder, kind), in_onnx_asr(folder, kind, quantization="int8"))
    )
    assert fp32 == expected
    assert all(expected)
    assert likeness("".join(int8), "".join(expected)) > 0.6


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
