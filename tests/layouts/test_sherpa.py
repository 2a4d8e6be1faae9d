"""sherpa-onnx has a front end of its own, so our files are held to NeMo's own export inside it."""

import onnx
import pytest
from nemo.collections.asr.models import ASRModel
from support.running import run_card
from support.runtimes import in_sherpa, in_sherpa_online

from asrport.speech.sets import built_in

CLIPS = [clip.read(16000) for clip in built_in("validation").clips[:20]]


def nemo_settings(model, kind):
    """The metadata that sherpa-onnx reads, taken from NeMo's objects."""
    encoder, pieces = model.encoder, model.tokenizer.vocab_size
    settings = {"vocab_size": pieces, "subsampling_factor": encoder.subsampling_factor}
    settings |= {"normalize_type": model.cfg.preprocessor.normalize, "url": kind}
    if kind != "ctc":
        decoder = model.decoder
        settings |= {"pred_rnn_layers": decoder.pred_rnn_layers, "pred_hidden": decoder.pred_hidden}
    if len(encoder.att_context_size) == 3:
        settings["streaming_model_type"] = "nemo_parakeet_unified_streaming"
        settings["feat_dim"] = model.cfg.preprocessor.features
        for part, size in zip(("left", "chunk", "right"), encoder.att_context_size, strict=True):
            settings |= {f"{part}_encoder_frames": size, f"{part}_feature_frames": 8 * size}
    if encoder.export_cache_support:
        streaming = encoder.streaming_cfg
        chunk, cached = streaming.chunk_size[1], streaming.pre_encode_cache_size[1]
        settings |= {"window_size": chunk + cached, "chunk_shift": streaming.shift_size[1]}
        for name, cache in zip(
            ("channel", "time"), encoder.get_initial_cache_state(), strict=False
        ):
            sizes = enumerate(cache.transpose(0, 1).shape[1:], 1)
            settings |= {f"cache_last_{name}_dim{axis}": size for axis, size in sizes}
    return {key: str(value) for key, value in settings.items()}


def export_by_nemo(archive, folder, kind, context=None, language=None):
    """NeMo exports no prompt input, so its own prompt for `language` is traced into the encoder."""
    model = ASRModel.restore_from(archive).eval().requires_grad_(False)
    folder.mkdir()
    if language:
        model.set_inference_prompt(language)
        model.encoder.register_forward_hook(
            lambda _, __, outputs: (model._apply_prompt_to_encoded(outputs[0]), *outputs[1:])
        )
    if context:
        model.encoder.set_default_att_context_size(list(context))
    if context and len(context) == 2:
        head = {"decoder_type": kind} if hasattr(model, "ctc_decoder") else {}
        model.set_export_config({"cache_support": True, **head})
    parts, settings = {"model": model}, nemo_settings(model, kind)
    if kind != "ctc":
        parts = {"encoder": model.encoder, "decoder": model.decoder, "joiner": model.joint}
    for name, part in parts.items():
        part.export(str(folder / f"{name}.onnx"))
        graph = onnx.load(folder / f"{name}.onnx")
        onnx.helper.set_model_props(graph, settings)
        onnx.save(graph, folder / f"{name}.onnx")
    pieces = [*model.tokenizer.ids_to_tokens(range(model.tokenizer.vocab_size)), "<blk>"]
    lines = (f"{piece} {index}\n" for index, piece in enumerate(pieces))
    (folder / "tokens.txt").write_text("".join(lines), "utf-8")
    return folder


def emissions(recognize):
    """Online, an unknown token has a time and no text, so there may be more times."""
    return [
        (clip, *emission)
        for clip, result in enumerate(map(recognize, CLIPS))
        for emission in zip(result.tokens, result.timestamps, strict=False)
    ]


@pytest.mark.parametrize(
    ("kind", "context"),
    [
        ("tdt", None),
        ("rnnt", None),
        ("ctc", None),
        ("ctc", (70, 13)),
        ("rnnt", (70, 6)),
        ("rnnt", (70, 7, 7)),
    ],
)
@pytest.mark.slow
def test_tokens_and_times_are_those_of_nemos_export(nemo_source, export, tmp_path, kind, context):
    archive, runtime = nemo_source(kind), in_sherpa
    options = {"head": "ctc" if kind == "ctc" else "transducer"}
    if context:
        has_caches = len(context) == 2
        archive, runtime = nemo_source("streaming" if has_caches else "unified"), in_sherpa_online
        options |= {"streaming": has_caches, "context": context}
    ours = export(archive, tmp_path / "ours", layout="sherpa-onnx", **options).folder
    expected = emissions(runtime(export_by_nemo(archive, tmp_path / "nemo", kind, context), kind))
    assert len({token for _, token, _ in expected}) > 10
    assert emissions(runtime(ours, kind)) == expected
    # A random model's scores are close, so 8 bits flip more of them than of a trained one's.
    kept = set(expected) & set(emissions(runtime(ours, kind, quantization="int8")))
    assert len(kept) > 0.75 * len(set(expected))
    assert all(run_card(ours))
    assert not list(ours.glob("*.data"))


@pytest.mark.parametrize("language", [None, "de"])
@pytest.mark.slow
def test_a_language_gives_the_tokens_of_nemos_prompt(nemo_source, prompted, tmp_path, language):
    archive = nemo_source("prompted")
    theirs = export_by_nemo(archive, tmp_path / "nemo", "rnnt", (70, 6), language or "auto")
    nemos, ours = in_sherpa_online(theirs, "rnnt"), in_sherpa_online(prompted, "rnnt")
    # It removes tags such as <fa-IR> only for a model that it knows to have a prompt.
    expected = [[token for token in nemos(clip).tokens if token[-1:] != ">"] for clip in CLIPS]
    assert [ours(clip, language).tokens for clip in CLIPS] == expected
    assert ours(CLIPS[0], "ja-JP").tokens != expected[0]


def test_hotwords_are_spelt_with_the_bundles_vocabulary(nemo_source, export, tmp_path):
    folder = export(nemo_source("rnnt"), tmp_path / "out", layout="sherpa-onnx").folder
    lines = (folder / "bpe.vocab").read_text("utf-8").splitlines()
    scores = [float(line.split("\t")[1]) for line in lines]
    assert (len(scores), min(scores) < 0) == (131, True)
    (tmp_path / "hotwords.txt").write_text("harbour\n")
    search = {"decoding_method": "modified_beam_search"}
    favoured = search | {"hotwords_file": str(tmp_path / "hotwords.txt"), "hotwords_score": 20}
    favoured |= {"modeling_unit": "bpe", "bpe_vocab": str(folder / "bpe.vocab")}
    assert "harbour" not in in_sherpa(folder, "rnnt", **search)(CLIPS[0]).text
    assert "harbour" in in_sherpa(folder, "rnnt", **favoured)(CLIPS[0]).text
