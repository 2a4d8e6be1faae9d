"""Tiny models built and saved by NeMo itself."""

import io
import tarfile

import numpy as np
import sentencepiece
import torch
import yaml
from nemo.collections.asr import models
from nemo.utils import logging
from omegaconf import OmegaConf

import asrport
from asrport.speech.sets import built_in
from support.attention_models import SPECIAL, make_talkative
from support.models import LANGUAGES, LETTERS, favour_blank, randomize, short_clips

logging.set_verbosity(logging.ERROR)
MODULES = "nemo.collections.asr.modules"
# What FA32M is believed to be, apart from its size.
STREAMING = {
    "causal_downsampling": True,
    "att_context_style": "chunked_limited",
    "att_context_size": [[70, 13], [70, 6], [70, 1], [70, 0]],
    "conv_context_size": "causal",
    "conv_norm_type": "layer_norm",
}
FA32M = STREAMING | {"n_layers": 16, "d_model": 256, "n_heads": 4, "subsampling_conv_channels": 256}
FA32M |= {"pieces": 1024, "normalize": "NA", "lstm_width": 640}
TINY_DECODER = {"hidden_size": 64, "inner_size": 96, "num_layers": 2, "num_attention_heads": 4}
TINY_DECODER |= {"max_sequence_length": 100}
KINDS = {
    # parakeet.js has this LSTM and this cap in its code.
    "tdt": {"head": "transducer", "durations": range(5), "max_symbols": 10}
    | {"lstm_layers": 2, "lstm_width": 640},
    "rnnt": {"head": "transducer"},
    "ctc": {"head": "ctc"},
    "streaming": STREAMING | {"normalize": "NA"},
    "unified": {"head": "transducer", "att_context_style": "chunked_limited_with_rc"}
    | {"att_chunk_context_size": [[70], [1, 7], [0, 7]], "conv_context_style": "dcc"},
    "prompted": STREAMING | {"normalize": "NA", "head": "transducer", "languages": LANGUAGES},
    "ending": STREAMING | {"normalize": "NA", "head": "transducer", "tokenizer": "ending"},
}


def _tokenizer(folder, kind, size, language=None, **options):
    folder.mkdir(parents=True)
    clips = built_in("calibration").clips + built_in("validation").clips
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(c.script for c in clips if c.language in (language or ("en", "fa"))),
        model_prefix=str(folder / "tokenizer"),
        model_type=kind,
        vocab_size=size,
        character_coverage=1.0,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
        **options,
    )
    pieces = [
        line.split("\t")[0] for line in (folder / "tokenizer.vocab").read_text("utf-8").splitlines()
    ]
    (folder / "vocab.txt").write_text("\n".join(pieces), "utf-8")
    return {"dir": str(folder), "type": "bpe"}


def _tokenizer_settings(folder, kind, size):
    if isinstance(kind, bytes):
        folder.mkdir(parents=True)
        for name in ("tokenizer.model", "tokenizer.vocab", "vocab.txt"):
            (folder / name).write_bytes(kind if name.endswith("model") else b"")
        return {"tokenizer": {"dir": str(folder), "type": "bpe"}}
    if kind == "char":
        return {"labels": [" ", *LETTERS, "'"]}
    if kind == "agg":
        languages = {code: _tokenizer(folder / code, "bpe", 60, (code,)) for code in ("de", "ru")}
        return {"tokenizer": {"type": "agg", "langs": languages}}
    if kind == "ending":
        return {
            "tokenizer": _tokenizer(folder, "bpe", size, user_defined_symbols=["<EOU>", "<EOB>"])
        }
    options = {"pad_id": 1, "user_defined_symbols": ["<fa-IR>"]} if kind == "bpe" else {}
    return {"tokenizer": _tokenizer(folder, kind, size, **options)}


def _front_half(mels, normalize, **encoder):
    config = {"sample_rate": 16000}
    config["preprocessor"] = {
        "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
        "window_size": 0.025,
        "features": mels,
        "n_fft": 512,
        "normalize": normalize,
        "dither": 1e-5,
        "pad_to": 0,
    }
    config["encoder"] = {
        "_target_": f"{MODULES}.ConformerEncoder",
        "feat_in": mels,
        "n_layers": 2,
        "d_model": 32,
        "n_heads": 2,
        "subsampling": "dw_striding",
        "subsampling_factor": 8,
        "subsampling_conv_channels": 16,
        "conv_kernel_size": 9,
        **encoder,
    }
    return config


def build_nemo(
    folder,
    head="hybrid",
    tokenizer="bpe",
    pieces=131,
    mels=80,
    normalize="per_feature",
    durations=(),
    lstm_layers=1,
    lstm_width=32,
    joint_width=None,
    activation="relu",
    max_symbols=4,
    seed=0,
    languages=None,
    **encoder,
):
    config = _tokenizer_settings(folder / "tokenizer", tokenizer, pieces)
    config |= _front_half(mels, normalize, **encoder)
    labels = config.get("labels", [])
    width = config["encoder"]["d_model"]
    ctc = {"_target_": f"{MODULES}.ConvASRDecoder", "feat_in": width}
    ctc |= {"num_classes": len(labels) or -1, "vocabulary": labels}
    if head == "ctc":
        config["decoder"] = ctc
    else:
        config["model_defaults"] = {"enc_hidden": width, "pred_hidden": lstm_width}
        prednet = {"pred_hidden": lstm_width, "pred_rnn_layers": lstm_layers}
        config["decoder"] = {"_target_": f"{MODULES}.RNNTDecoder", "prednet": prednet}
        jointnet = {
            "joint_hidden": joint_width or lstm_width + 16,
            "activation": activation,
            "dropout": 0.1,
        }
        config["joint"] = {"_target_": f"{MODULES}.RNNTJoint", "jointnet": jointnet}
        config["decoding"] = {"strategy": "greedy_batch", "greedy": {"max_symbols": max_symbols}}
        config["loss"] = {"loss_name": "pytorch"}
    if durations:
        config["joint"]["num_extra_outputs"] = len(durations)
        config["decoding"] |= {"model_type": "tdt", "durations": list(durations)}
        config["loss"] = {
            "loss_name": "tdt_pytorch",
            "tdt_pytorch_kwargs": {"durations": list(durations)},
        }
    if head == "hybrid":
        config["aux_ctc"] = {"decoder": ctc, "decoding": {"strategy": "greedy_batch"}}
    names = {"ctc": "CTCModel{}", "transducer": "RNNT{}Model", "hybrid": "HybridRNNTCTC{}Model"}
    kind = getattr(models, "EncDec" + names[head].format("" if labels else "BPE"))
    if languages:
        kind, prompting = models.EncDecRNNTBPEModelWithPrompt, {"initialize_prompt_feature": True}
        config["model_defaults"] |= prompting | {"num_prompts": 8, "prompt_dictionary": languages}
    model = randomize(kind(OmegaConf.create(config)), seed)
    _balance_heads(model)
    return model


def build_canary(folder, aggregate, pieces=131, decoder=TINY_DECODER, **encoder):
    """With `aggregate`, like 180m-flash: a tokenizer for each language, and a narrower encoder.

    Otherwise like 1b-v2, whose one tokenizer puts a space before the prompt.
    """
    hidden, common = decoder["hidden_size"], "nemo.collections.common"
    width = hidden // 2 if aggregate else hidden
    special = {"user_defined_symbols": [*SPECIAL[1:], *(f"w{n}" for n in range(131, pieces))]}
    tokenizer = _tokenizer(
        folder / "special", "bpe", 70 if aggregate else pieces, ("en",), **special
    )
    if aggregate:
        languages = {code: _tokenizer(folder / code, "bpe", 60, (code,)) for code in ("en", "de")}
        tokenizer = {"dir": None, "type": "agg", "langs": {"spl_tokens": tokenizer, **languages}}
    kind = "CanaryTokenizer" if aggregate else "CanaryBPETokenizer"
    tokenizer["custom_tokenizer"] = {"_target_": f"{common}.tokenizers.canary_tokenizer.{kind}"}
    decoder = decoder | {"pre_ln": True, "num_token_types": 2 * aggregate}
    config = _front_half(128, "per_feature", **encoder | {"d_model": width}) | {
        "prompt_format": "canary2",
        "restore_timestamps_model": False,
        "model_defaults": {
            "asr_enc_hidden": width,
            "lm_enc_hidden": hidden,
            "lm_dec_hidden": hidden,
        },
        "tokenizer": tokenizer,
        "transf_decoder": {
            "_target_": f"{MODULES}.transformer.get_nemo_transformer",
            "encoder": None,
            "config_dict": decoder,
        },
        "head": {
            "_target_": "nemo.collections.asr.parts.submodules.token_classifier.TokenClassifier",
            "hidden_size": hidden,
        },
        "loss": {"_target_": f"{common}.losses.smoothed_cross_entropy.SmoothedCrossEntropyLoss"},
    }
    model = randomize(models.EncDecMultiTaskModel(OmegaConf.create(config)), 0)
    text, classifier = model.transf_decoder, model.log_softmax.mlp.layer0
    unspoken = [*range(len(SPECIAL)), *range(model.tokenizer.vocab_size, len(classifier.bias))]
    text.embedding.position_embedding.pos_enc.normal_(
        0, 0.2, generator=torch.Generator().manual_seed(1)
    )
    make_talkative(
        text.embedding.token_embedding, text.decoder.final_layer_norm, classifier, unspoken
    )
    return model


def build_from_config(folder, config, tokenizer="bpe"):
    """The model of a saved config, by the class that it names, with a tokenizer of our making."""
    config = {key: value for key, value in config.items() if not key.endswith("_ds")}
    config |= _tokenizer_settings(folder / "tokenizer", tokenizer, 131)
    model = getattr(models, config["target"].rpartition(".")[2])(OmegaConf.create(config))
    _balance_heads(randomize(model, 0))
    return model


@torch.no_grad()
def worst_difference(bundle, model):
    """Between a bundle's fp32 encoder and NeMo's, on each short clip."""
    engine, differences = asrport.Recognizer(bundle, "fp32").engine, []
    for samples in (torch.from_numpy(clip.read(16000))[None] for clip in short_clips()):
        features, lengths = model.preprocessor(
            input_signal=samples, length=torch.tensor([samples.shape[1]])
        )
        frames, count = model.encoder(audio_signal=features, length=lengths)
        if engine.head.scores_frames:
            expected = model.ctc_decoder(encoder_output=frames)[0]
        else:
            expected = model.joint.project_encoder(frames[0].T)
        found, _ = engine.recognize(features[0].T.numpy(), int(lengths))
        differences.append(np.abs(found - expected[: int(count)].numpy()).max())
    return max(differences)


@torch.no_grad()
def _balance_heads(model):
    samples = torch.from_numpy(short_clips()[0].read(16000))[None]
    features, lengths = model.preprocessor(
        input_signal=samples, length=torch.tensor([samples.shape[1]])
    )
    projection = model.encoder.pre_encode.out
    projection.bias -= model.encoder.pre_encode(features.mT, lengths)[0][0].mean(0)
    hidden = model.encoder(audio_signal=features, length=lengths)[0][0].T
    if hasattr(model, "prompt_kernel"):
        model.prompt_kernel[2].weight *= 8
        model.set_inference_prompt("auto")
        hidden = model._apply_prompt_to_encoded(hidden.T[None])[0].T
    for decoder in (model.decoder, getattr(model, "ctc_decoder", None)):
        if hasattr(decoder, "decoder_layers"):
            favour_blank(decoder.decoder_layers[0], -1, hidden)
    if hasattr(model, "joint"):
        blank, joint = model.decoder.blank_idx, model.joint
        predicted = model.decoder.predict(torch.arange(len(hidden))[None] % blank, add_sos=False)[
            0
        ][0]
        favour_blank(
            joint.joint_net[-1],
            blank,
            joint.joint_net[0](joint.enc(hidden) + joint.pred(predicted)),
        )


def save_nemo(model, path):
    model.save_to(str(path))
    return path


def repacked(archive, target, edit_config=None, edit_members=None, mode="w"):
    with tarfile.open(archive) as tar:
        members = {m.name: tar.extractfile(m).read() for m in tar if m.isfile()}
    if edit_config:
        config = yaml.safe_load(members["./model_config.yaml"])
        edit_config(config)
        members["./model_config.yaml"] = yaml.safe_dump(config).encode()
    if edit_members:
        edit_members(members)
    with tarfile.open(target, mode) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return target
