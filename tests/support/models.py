"""Tiny transformers models, with non-zero biases and real tokens."""

import json
import shutil

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.nn import functional

from asrport.speech.sets import built_in

DECODER_WIDTH = 64
LETTERS = "abcdefghijklmnopqrstuvwxyz"
PIECES = ["<unk>", "▁", *LETTERS, *(f"▁{letter}" for letter in LETTERS), "7", "é", "ж"]
LANGUAGES = {"en-US": 0, "en-GB": 1, "de": 3, "ja-JP": 4, "auto": 7}
BARK_LOADER = '''"""A stand-in with the interface of Bark's loader."""
import constriction
import torch


def load_state_dict(path):
    saved = torch.load(path, weights_only=True)
    return saved["state"], saved["config"]
'''


def short_clips():
    """Built-in English clips of under four seconds."""
    return [built_in("validation").clips[index] for index in (1, 3, 7, 16)]


def randomize(model, seed):
    """Lets the audio, and not only the biases, decide what the model says."""
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point() or "featurizer" in name:
            continue
        noise = torch.randn(tensor.shape, generator=generator)
        if "running_var" in name or ("norm" in name and name.endswith("weight")):
            tensor.copy_((0.2 * noise).exp())
        elif tensor.dim() == 1 or "bias" in name:
            tensor.copy_(0.1 * noise)
        elif "embed" in name:
            tensor.copy_(2 * noise)
            tensor[-1] = 0
        else:
            damping = 0.3 if name.endswith(("2.weight", "o_proj.weight", "out.weight")) else 1
            tensor.copy_(noise * damping / tensor[0].numel() ** 0.5)
    return model.eval()


def favour_blank(output_layer, blank, hidden):
    """Makes about half of the steps blank. `hidden` stands for what the layer is given."""
    with torch.no_grad():
        weight = output_layer.weight.flatten(1)
        output_layer.bias -= weight @ hidden.mean(0)
        scores = hidden @ weight.T + output_layer.bias
        leads = (scores[:, :blank].amax(1) - scores[:, blank]).sort().values
        # Between two steps' leads: the median itself would make one step an exact tie.
        output_layer.bias[blank] += leads[len(leads) // 2 - 1 :][:2].mean()


def _tokenizer(blank):
    vocabulary = {piece: index for index, piece in enumerate(PIECES)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", c) for c in LETTERS], unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<unk>", blank])
    return tokenizer


def build_transformers(kind, seed=0, **encoder):
    encoder = {
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 128,
        "subsampling_conv_channels": 16,
        "num_mel_bins": 80,
        "scale_input": False,
        **encoder,
    }
    blank = len(PIECES)
    settings = {"pad_token_id": blank}
    if kind != "ctc":
        settings = {
            "blank_token_id": blank,
            "pad_token_id": 0,
            "decoder_hidden_size": DECODER_WIDTH,
        }
    config = getattr(transformers, f"Parakeet{kind.upper()}Config")(
        encoder_config=encoder, vocab_size=blank + 1, **settings
    )
    model = randomize(getattr(transformers, f"ParakeetFor{kind.upper()}")(config), seed)
    extractor = transformers.ParakeetFeatureExtractor(feature_size=encoder["num_mel_bins"])
    inputs = extractor(short_clips()[0].read(16000), sampling_rate=16000)
    with torch.no_grad():
        hidden = model.encoder(**inputs).last_hidden_state[0]
        if kind != "ctc":
            tokens = torch.arange(len(hidden))[None] % blank
            hidden = (model.encoder_projector(hidden) + model.decoder(tokens)[0]).relu()
    favour_blank(model.ctc_head if kind == "ctc" else model.joint.head, blank, hidden)
    return model, extractor


def save_transformers(folder, model, extractor):
    is_ctc = hasattr(model, "ctc_head")
    if not is_ctc:
        model.generation_config.decoder_start_token_id = model.config.blank_token_id
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    blank = "<pad>" if is_ctc else "<blank>"
    _tokenizer(blank).save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "ParakeetTokenizer", "unk_token": "<unk>", "pad_token": blank}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@torch.no_grad()
def save_nemotron(folder, languages=None):
    """A streaming RNNT as transformers saves it: with `languages` Nemotron 3.5, else English."""
    family = "Nemotron3_5Asr" if languages else "NemotronAsrStreaming"
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 128, "subsampling_conv_channels": 16, "num_mel_bins": 128}
    encoder = transformers.NemotronAsrStreamingEncoderConfig(
        **sizes, scale_input=False, sliding_window=57
    )
    blank, prompting = len(PIECES), {"num_prompts": 8} if languages else {}
    config = getattr(transformers, f"{family}Config")(
        encoder_config=encoder,
        vocab_size=blank + 1,
        blank_token_id=blank,
        decoder_hidden_size=DECODER_WIDTH,
        **(prompting and prompting | {"prompt_intermediate_size": 96, "default_prompt_id": 7}),
    )
    model = randomize(getattr(transformers, f"{family}ForRNNT")(config), 0)
    extractor = transformers.NemotronAsrStreamingFeatureExtractor(feature_size=128)
    inputs = extractor(short_clips()[0].read(16000), sampling_rate=16000)
    subsampling = model.encoder.subsampling
    subsampling.linear.bias -= subsampling(inputs["input_features"])[0].mean(0)
    if languages:
        model.prompt_projector.linear_1.weight[:, -8:] *= 6
    hidden = model.get_audio_features(**inputs).pooler_output[0]
    predicted = model.decoder(torch.arange(len(hidden))[None] % blank)[0]
    favour_blank(model.joint.head, blank, (hidden + predicted).relu())
    save_transformers(folder, model, extractor)
    getattr(transformers, f"{family}Processor")(
        extractor,
        transformers.AutoTokenizer.from_pretrained(folder),
        supported_num_lookahead_tokens=[13, 3, 0],
        **(prompting and prompting | {"prompt_dictionary": languages}),
    ).save_pretrained(folder)
    return folder


def train_ctc(folder):
    """A model that has learnt the short clips by heart, so that its words can be judged."""
    dropouts = ("dropout", "layerdrop", "activation_dropout", "attention_dropout")
    model, extractor = build_transformers("ctc", subsampling_factor=4, **dict.fromkeys(dropouts, 0))
    clips, tokenizer = short_clips(), _tokenizer("<pad>")
    spoken = ["".join(c for c in clip.script.lower() if c in LETTERS + " ") for clip in clips]
    targets = [torch.tensor(tokenizer.encode(text).ids) for text in spoken]
    inputs = extractor([clip.read(16000) for clip in clips], sampling_rate=16000)
    lengths = (inputs["attention_mask"].sum(1) + 3) // 4
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(300):
        scores = model(**inputs).logits.log_softmax(2).transpose(0, 1)
        sizes = [len(target) for target in targets]
        loss = functional.ctc_loss(scores, torch.cat(targets), lengths.tolist(), sizes, len(PIECES))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if loss < 0.01:
            break
    return save_transformers(folder, model, extractor)


def five_levels(weight):
    """Each row rounded to 0, ±0.77 and ±1.72 deviations, in fp16, like Bark's few-level rows."""
    rows = weight.flatten(1)
    sigma = rows.std(1, keepdim=True)
    levels = torch.tensor([-1.72, -0.77, 0, 0.77, 1.72])
    nearest = torch.bucketize(rows / sigma, (levels[1:] + levels[:-1]) / 2)
    return (levels[nearest] * sigma).half().reshape(weight.shape)


def save_bark(folder, transformers_folder, with_tokenizer=True):
    from safetensors.torch import load_file

    state = {}
    for name, tensor in load_file(transformers_folder / "model.safetensors").items():
        is_matrix = tensor.dim() > 1 and name.endswith("weight") and "depthwise" not in name
        if not name.endswith("num_batches_tracked"):
            state[name] = five_levels(tensor) if is_matrix and "encoder.layers" in name else tensor
    folder.mkdir(parents=True, exist_ok=True)
    config = json.loads((transformers_folder / "config.json").read_text())
    torch.save({"state": state, "config": config}, folder / "model.bark")
    (folder / "bark_loader.py").write_text(BARK_LOADER)
    (folder / "NOTICE").write_text("A stand-in for Underdog Bark.\n")
    for path in transformers_folder.glob("*.json") if with_tokenizer else ():
        if path.name != "config.json":
            shutil.copy(path, folder)
    return folder


def random_features(lengths, mel_bins, junk=0.0, frames=None):
    """[batch, frames, mels] with `junk` in the padding, and the mask."""
    frames = frames or max(lengths)
    features = np.random.default_rng(frames).standard_normal((len(lengths), frames, mel_bins))
    mask = np.arange(frames) < np.array(lengths)[:, None]
    return np.where(mask[..., None], features, junk).astype(np.float32), mask.astype(np.int64)
