"""The settings and the vocabulary of NeMo's multitask model, which is Canary."""

from dataclasses import replace
from typing import Any

from sentencepiece import SentencePieceProcessor

from asrport.contract.model import (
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


def _default_slots(config: dict[str, Any]) -> dict[str, str]:
    """What the prompt says unless the user says otherwise, without the marks around each token."""
    turns = config.get("prompt_defaults")
    for turn in turns if isinstance(turns, list) else []:
        if isinstance(turn, dict) and turn.get("role") == "user":
            slots = Section({"turn": turn}, "turn.slots", []).values
            return {
                key: str(value).strip("<|>") for key, value in slots.items() if value is not None
            }
    return {}


def _is_on(slots: dict[str, str], switch: str, default: str = "no") -> bool:
    return slots.get(switch, default) in (switch, "yes", "1", "true", "True")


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
    slots = _default_slots(config)
    if slots.get("decodercontext"):
        problems.append("prompt_defaults has a decodercontext")
    spoken, written = (slots.get(f"{side}_lang") for side in ("source", "target"))
    opening = (*PROMPT_OPENING[:-1], f"<|{slots.get('emotion', 'emo:undefined')}|>")
    closing = [
        f"<|{name}|>" if _is_on(slots, name) else f"<|no{name}|>"
        for name in ("itn", "timestamp", "diarize")
    ]
    needed = (*opening, "<|nopnc|>", "<|pnc|>", *closing, END_OF_TEXT)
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
        return [*lead, *map(pieces.index, (*opening, *told, *closing))]

    text = TextDecoderSpec(
        **sizes,
        projects_encoder=encoder_width != sizes["width"],
        punctuates=_is_on(slots, "pnc", "yes"),
        default_target=written if written != spoken else None,
        **prompt_settings(pieces, make, spoken or "en", problems),
    )
    problems += [
        f"prompt_defaults has the language {name!r}, which its tokenizer lacks"
        for name in (spoken, written)
        if name and name not in text.languages
    ]
    return HeadSpec("aed", len(pieces), pieces.index(END_OF_TEXT), text_decoder=text)
