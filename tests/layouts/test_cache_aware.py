"""Nemotron's layouts: onnxruntime-genai itself, and the files that parakeet-rs asks for."""

import numpy as np
import onnxruntime_genai as genai
import pytest
import sentencepiece
from support import models
from support.running import letters, run_card, signature

import asrport
from asrport.client.graphs import ChunkEncoder
from asrport.errors import OptionError

STREAMING = {"streaming": True, "context": (70, 6)}


def in_genai(folder, samples, prompt):
    """Its tokens, and the windows of features that it made."""
    model, tokens, windows = genai.Model(str(folder)), [], []
    processor = genai.StreamingProcessor(model)
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.set_runtime_option("lang_id", str(prompt))
    for chunk in samples[: len(samples) // 8960 * 8960].reshape(-1, 8960):
        inputs = processor.process(chunk)
        windows.append(inputs["audio_features"].as_numpy()[0].copy())
        generator.set_inputs(inputs)
        while not generator.is_done():
            generator.generate_next_token()
            tokens += generator.get_next_tokens().tolist()
    return tokens, windows, genai.Tokenizer(model).decode(tokens)


def test_genai_gives_our_clients_tokens(nemo_source, export, tmp_path):
    made = export(nemo_source("prompted"), tmp_path / "out", layout="genai", **STREAMING)
    assert made.manifest.status == "passed"
    samples, heard = models.short_clips()[0].read(16000), []
    for variant, language in (("fp32", "auto"), ("fp32", "de"), ("q8", "de")):
        tokens, windows, text = in_genai(made.folder / variant, samples, models.LANGUAGES[language])
        recognizer = asrport.Recognizer(made.folder, variant)
        features = np.concatenate([windows[0], *(window[9:] for window in windows[1:])])
        # It has its own front end, and starts with 9 frames of zeros where we have 16.
        own = recognizer.front_end(samples)[0][: len(features) - 9]
        assert np.median(np.abs(features[9:] - own)) < 1
        encoder = ChunkEncoder(recognizer.engine, language)
        encoder.pending = encoder.pending[:0]
        decoder = recognizer.engine.head.open_decoder(recognizer.engine.graphs)
        decoder.feed(encoder.feed(features))
        assert tokens == [emission.token for emission in decoder.pending]
        assert letters(text) == letters(recognizer.speller.text(decoder.pending))
        heard.append(tokens)
    assert heard[0] != heard[1]
    assert len(set(heard[0])) > 5
    assert all(run_card(made.folder))


@pytest.mark.slow
def test_parakeet_rs_gets_the_files_and_ports_that_it_names(export, tmp_path):
    from support.nemo_models import KINDS, build_nemo, save_nemo

    sizes = {"mels": 128, "lstm_layers": 2, "lstm_width": 640, "d_model": 336, "n_layers": 1}
    model = build_nemo(tmp_path / "model", **KINDS["streaming"] | sizes)
    source = save_nemo(model, tmp_path / "model.nemo")
    made = export(source, tmp_path / "out", layout="parakeet-rs", variants="fp32", **STREAMING)
    assert made.manifest.validation.variants["fp32"].exact == 4
    inputs, outputs = signature(made.folder / "fp32/encoder.onnx")
    assert {name: shape[1:] for name, _, shape in inputs} == {
        "processed_signal": [128, 65],
        "processed_signal_length": [],
        "cache_last_channel": [1, 70, 672],
        "cache_last_time": [1, 672, 4],
        "cache_last_channel_len": [],
    }
    caches = [f"{name}_next" for name, _, _ in inputs[2:]]
    assert [name for name, _, _ in outputs] == ["encoded", "encoded_len", *caches]
    pieces = sentencepiece.SentencePieceProcessor(str(made.folder / "fp32/tokenizer.model"))
    ids = list(range(pieces.get_piece_size()))
    assert pieces.id_to_piece(ids) == model.tokenizer.vocab
    with pytest.raises(OptionError, match="560 ms only"):
        export(source, tmp_path / "other", layout="parakeet-rs", streaming=True)


def test_inspect_says_which_models_they_take(nemo_source):
    exports = {k: asrport.inspect_source(nemo_source(k)).exports for k in ("prompted", "ending")}
    assert exports["prompted"]["--layout genai"] is None
    assert "start afresh" in exports["ending"]["--layout genai"]
