"""The prompt with which an attention decoder is told its languages."""

import re
from collections.abc import Callable, Iterable
from typing import TypedDict

from asrport.contract.model import LanguageTable

END_OF_TEXT = "<|endoftext|>"

# From a language and whether to punctuate, to the prompt. Raises ValueError for an unknown one.
type PromptMaker = Callable[[str, bool], list[int]]


class PromptSettings(TypedDict):
    """The fields of a `TextDecoderSpec` that make its prompt."""

    languages: dict[str, int]
    default: str
    opening_ids: tuple[int, ...]
    punctuation_ids: tuple[int, ...]
    closing_ids: tuple[int, ...]


def language_prompts(pieces: Iterable[str], make: PromptMaker) -> dict[str, list[list[int]]]:
    """The prompts, without punctuation and with, of each language among the pieces."""
    prompts = {}
    for piece in pieces:
        if match := re.fullmatch(r"<\|((?!pnc|itn)[a-z]{2,3}(?:-[A-Z]{2})?)\|>", piece):
            try:
                prompts[match[1]] = [make(match[1], False), make(match[1], True)]
            except ValueError:
                continue
    return prompts


def prompt_settings(
    pieces: tuple[str, ...], make: PromptMaker, preferred: str, problems: list[str]
) -> PromptSettings:
    """Takes a source's prompts apart. The default language is `preferred`, if the model has it."""
    prompts = language_prompts(pieces, make)
    languages = {name: pieces.index(f"<|{name}|>") for name in prompts}
    default = LanguageTable(languages, "").name_of(preferred) or next(iter(languages), "")
    without, punctuated = prompts.get(default, ([], []))
    places = [index for index, token in enumerate(punctuated) if token == languages[default]]
    if len(places) != 2 or places[1] != places[0] + 1 or len(punctuated) < places[1] + 2:
        problems.append("its prompt does not give two languages and then the punctuation")
        places, without, punctuated = [0, 1], [0] * 3, [0] * 3
    mark = places[1] + 1
    return PromptSettings(
        languages=languages,
        default=default,
        opening_ids=tuple(punctuated[: places[0]]),
        punctuation_ids=(without[mark], punctuated[mark]),
        closing_ids=tuple(punctuated[mark + 1 :]),
    )
