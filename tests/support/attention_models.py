"""Tiny Canary and Cohere models, as transformers and NeMo save them."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.nn import functional

from support.models import LETTERS, randomize, short_clips

SPECIAL = ["<unk>", "<|nospeech|>", "<pad>", "<|endoftext|>", "<|startoftranscript|>"]
SPECIAL += [f"<|{name}|>" for name in ("pnc", "nopnc", "startofcontext", "noitn", "notimestamp")]
SPECIAL += [f"<|{name}|>" for name in ("nodiarize", "emo:undefined", "en", "de", "es", "fr", "zu")]
PIECES = [*SPECIAL, "▁", ".", *LETTERS, *(f"▁{letter}" for letter in LETTERS)]
END, SPACE = 3, len(SPECIAL)
TEMPLATE = (
    "{% set asked = messages[0].content[1] %}▁<|startofcontext|><|startoftranscript|>"
    "<|emo:undefined|><|{{ asked.source_language }}|><|{{ asked.target_language }}|>"
    "<|{{ 'pnc' if asked.punctuation else 'nopnc' }}|><|noitn|><|notimestamp|><|nodiarize|>"
)
ENCODER = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
ENCODER |= {"subsampling_conv_channels": 16, "num_mel_bins": 128, "scale_input": False}
ENCODER |= dict.fromkeys(("dropout", "layerdrop", "activation_dropout", "attention_dropout"), 0.0)
DECODER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 32}
DECODER |= {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 64}


def _tokenizer(pieces):
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", c) for c in LETTERS], unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>")


@torch.no_grad()
def make_talkative(embedding, final_norm, classifier, special_ids):
    """Random weights alone write one token for ever. These write varied text, and no markup."""
    embedding.weight.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    final_norm.weight[::2] *= -1  # or a token would vote for itself through a tied classifier
    final_norm.weight *= 2
    classifier.bias[special_ids] = -30


def build(family, pieces=PIECES, encoder=ENCODER, decoder=DECODER):
    """The model, with transformers' own first weights, and its processor."""
    tokenizer, sizes = _tokenizer(pieces), {"vocab_size": len(pieces)}
    torch.manual_seed(0)
    if family == "cohere":
        config = transformers.CohereAsrConfig(
            encoder_config=encoder and {"hidden_size": 96} | encoder, **decoder, **sizes
        )
        model = transformers.CohereAsrForConditionalGeneration(config)
        extractor = transformers.CohereAsrFeatureExtractor()
        processor = transformers.CohereAsrProcessor(extractor, tokenizer)
    else:
        config = transformers.CanaryConfig(
            encoder_config={"hidden_size": 64} | encoder, decoder_config=decoder | sizes, **sizes
        )
        model = transformers.CanaryForConditionalGeneration(config)
        extractor = transformers.ParakeetFeatureExtractor(feature_size=128)
        processor = transformers.CanaryProcessor(extractor, tokenizer, TEMPLATE)
    model.generation_config.decoder_start_token_id = SPACE
    return model.eval(), processor


def save(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def save_cohere(folder):
    model, processor = build("cohere")
    decoder = randomize(model, 0).model.decoder
    make_talkative(decoder.embed_tokens, decoder.norm, model.proj_out, [*range(SPACE)])
    return save(folder, model, processor)


def lesson(script, target="en", punctuation=True):
    """What the trained model writes: three words, which its "German" has in reverse order."""
    words = "".join(c for c in script.lower() if c in LETTERS + " ").split()[:3]
    return " ".join(words if target == "en" else words[::-1]) + "." * punctuation


def _prompt(processor, samples, language, punctuation):
    if isinstance(processor, transformers.CohereAsrProcessor):  # it does not translate
        return torch.tensor(processor.get_decoder_prompt_ids(language, punctuation))
    request = processor.apply_transcription_request(samples, "en", language, punctuation)
    return request["decoder_input_ids"][0]


def train(family, folder):
    """It learns the short clips by heart, so that another front end gives the same text."""
    model, processor = build(family)
    if family == "cohere":  # from its own faint first weights, it never learns to listen
        randomize(model.model.encoder, 0)
    clips, tasks = short_clips(), [("en", True), ("de", True), ("en", False)]
    samples, tokenizer = [clip.read(16000) for clip in clips], processor.tokenizer
    prompts = [_prompt(processor, samples[0], *task) for task in tasks]
    rows = [
        torch.cat([prompt, torch.tensor([*tokenizer.encode(lesson(clip.script, *task)), END])])
        for clip in clips
        for task, prompt in zip(tasks, prompts, strict=True)
    ]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=END)
    rng = np.random.default_rng(0)
    optimizer, first = torch.optim.Adam(model.parameters(), 3e-3), len(prompts[0])
    for _ in range(400):
        edges = rng.integers(-3000, 6000, (len(samples), 2)).clip(min=0)
        padded = [np.pad(clip, edge) for clip, edge in zip(samples, edges, strict=True)]
        audio = processor.feature_extractor(padded, sampling_rate=16000)
        features = audio["input_features"]
        heard = model.model.encoder(
            features + 0.3 * torch.randn_like(features), audio["attention_mask"]
        )
        for key in ("last_hidden_state", "attention_mask"):
            heard[key] = heard[key].repeat_interleave(len(tasks), 0)
        scores = model(encoder_outputs=heard, decoder_input_ids=tokens[:, :-1]).logits
        loss = functional.cross_entropy(scores[:, first - 1 :].mT, tokens[:, first:])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        if loss < 0.01:
            break
    return save(folder, model, processor)
