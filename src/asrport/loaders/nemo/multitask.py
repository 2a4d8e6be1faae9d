"""The settings and the vocabulary of NeMo's multitask model, which is Canary."""

from dataclasses import replace
from typing import Any

from sentencepiece import SentencePieceProcessor

from asrport.contract.model import (
    PROMPT_CLOSING,
    PROMPT_OPENING,
    HeadSpec,
    TextDecoderSpec,
    Vocabulary,
)
from asrport.loaders.nemo.config import Section
from asrport.loaders.prompts import END_OF_TEXT, prompt_settings

# NeMo rounds the number of outputs up to a multiple of this.
_CLASS_MULTIPLE = 8


def padded_vocabulary(vocabulary: Vocabulary) -> Vocabulary:
    """Without the blank, and with a name for each output that the tokenizer lacks."""
    pieces = vocabulary.pieces[:-1]
    unused = range(len(pieces), len(pieces) + -len(pieces) % _CLASS_MULTIPLE)
    return replace(
        vocabulary,
        pieces=(*pieces, *(f"<|unused{index}|>" for index in unused)),
        special_ids=(*vocabulary.special_ids[:-1], *unused),
        scores=None,
    )


def _default_language(config: dict[str, Any]) -> str:
    turns = config.get("prompt_defaults")
    for turn in turns if isinstance(turns, list) else []:
        if language := Section({"turn": turn}, "turn.slots", []).get("source_lang"):
            return str(language).strip("<|>")
    return "en"


def multitask_spec(
    config: dict[str, Any],
    pieces: tuple[str, ...],
    tokenizers: list[bytes],
    encoder_width: int,
    problems: list[str],
) -> HeadSpec:
    """The attention head. `tokenizers` are the SentencePiece models, if they could be read."""
    paths = ("transf_decoder", "transf_decoder.config_dict", "head")
    outer, decoder, classifier = sections = [Section(config, path, problems) for path in paths]
    if (prompt_format := config.get("prompt_format")) != "canary2":
        problems.append(f"prompt_format is {prompt_format!r}; supported: 'canary2'")
    Section(config, "transf_encoder", problems).choice("num_layers", 0, 0)
    outer.choice("model_name", None, None)
    outer.choice("pretrained", False, False)
    outer.choice("encoder", True, None, False)
    outer.choice("pre_ln_final_layer_norm", True, True)
    decoder.choice("pre_ln", False, True)
    decoder.choice("hidden_act", "relu", "relu")
    classifier.choice("num_layers", 1, 1)
    sizes = {
        "layers": decoder.count("num_layers", most=64),
        "width": decoder.count("hidden_size"),
        "heads": decoder.count("num_attention_heads"),
        "feed_forward_width": decoder.count("inner_size"),
        "positions": decoder.count("max_sequence_length", 512),
    }
    for section in sections:
        section.finish()
    needed = (*PROMPT_OPENING, "<|nopnc|>", "<|pnc|>", *PROMPT_CLOSING, END_OF_TEXT)
    if not problems and (missing := [piece for piece in needed if piece not in pieces]):
        problems.append(f"its tokenizer has no {', '.join(missing)}")
    if problems:
        return HeadSpec("aed", 1, 0)

    # A lone SentencePiece model puts a space before any text, and so before the prompt.
    lead = []
    if len(tokenizers) == 1:
        lead = SentencePieceProcessor(model_proto=tokenizers[0]).encode(PROMPT_OPENING[0])[:-1]
    # The special tokens name every language on earth. An aggregate says which were trained.
    trained = [n for n in Section(config, "tokenizer.langs", []).values if f"<|{n}|>" in pieces]

    def make(language: str, punctuation: bool) -> list[int]:
        if trained and language not in trained:
            raise ValueError(language)
        told = (f"<|{language}|>",) * 2 + ("<|pnc|>" if punctuation else "<|nopnc|>",)
        return [*lead, *map(pieces.index, (*PROMPT_OPENING, *told, *PROMPT_CLOSING))]

    text = TextDecoderSpec(
        **sizes,
        projects_encoder=encoder_width != sizes["width"],
        **prompt_settings(pieces, make, _default_language(config), problems),
    )
    return HeadSpec("aed", len(pieces), pieces.index(END_OF_TEXT), text_decoder=text)
