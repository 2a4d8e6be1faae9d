"""Decoding that keeps to a language's script, and listens for a user's phrases.

The greedy path is always followed. Beside it, a rival starts wherever a token that the model finds
plausible begins or continues a phrase. A path's score is its log-probability, plus a bonus for
each phrase that it has spelt whole. Rivals that leave their phrase fall behind and are dropped, so
a phrase wins only if all of it fits the audio: other words are not bent toward the list.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import regex

from asrport.client.graphs import Engine, prompt_language
from asrport.client.phrases import Phrases, lowered
from asrport.client.text import Speller, is_unspaced
from asrport.contract.model import ModelSpec, Task
from asrport.contract.weights import Array
from asrport.errors import OptionError
from asrport.heads.catalog import head_for
from asrport.heads.head import Decoder, Emission

# In nats. A longer phrase is less likely to fit by chance, so it earns more.
BONUS_PER_BYTE, MAX_BONUS = 0.7, 10.0
# In a long list each phrase is less likely to be said. This is taken off for each tenfold.
PENALTY_PER_TENFOLD, SHORT_LIST = 2.3, 30
# How far behind a path may be: inside a phrase, and outside one.
PHRASE_DEFICIT, PLAIN_DEFICIT = 9.0, 1.0
MAX_CANDIDATES, MAX_PATHS = 24, 6
# ISO 15924 codes that stand for several of Unicode's scripts, or for a style of one.
_SCRIPTS = {"Jpan": "Hani Hira Kana", "Kore": "Hang Hani", "Hans": "Hani", "Hant": "Hani"}


def _foreign_tokens(speller: Speller, language: str) -> Array:
    """[classes], true for each token that has a letter of another script than the language's."""
    from langcodes import Language, tag_is_valid  # slow to import, and seldom needed

    if not tag_is_valid(language) or not Language.get(language).language:
        raise OptionError(f"{language!r} is not a language's code, such as en, uk or sr-Latn.")
    script = str(Language.get(language).maximize().script)
    try:
        own = "".join(rf"\p{{scx={name}}}" for name in _SCRIPTS.get(script, script).split())
        native, foreign = regex.compile(f"[{own}]"), regex.compile(rf"(?V1)[\p{{L}}--[{own}]]")
    except regex.error:
        raise OptionError(
            f"Unicode has no script {script}, in which {language} is written."
        ) from None
    texts = [spelling.decode(errors="ignore") for spelling in speller.spellings]
    if not any(map(native.search, texts)):
        raise OptionError(
            f"This model cannot write {language}: it has no token in {script} script."
        )
    return np.array([bool(foreign.search(text)) for text in texts])


def _task(model: ModelSpec, asked: Task) -> Task:
    """What the user asked for, in the model's own names."""
    table = model.language_table
    needs_task = asked.target_language or asked.punctuation is False
    if needs_task and not head_for(model.head).takes_task:
        raise OptionError(
            "Only a model with an attention decoder, such as Canary, can translate or leave out "
            "its punctuation."
        )
    if table is None:
        return Task()
    target = asked.target_language and prompt_language(table, asked.target_language)
    return Task(prompt_language(table, asked.language), target, asked.punctuation)


class Guide:
    """What a user knows about a recording. Without phrases or language, decoding is greedy."""

    def __init__(
        self, speller: Speller, model: ModelSpec, phrases: Iterable[str], asked: Task
    ) -> None:
        self.speller, self.phrases, self.task = speller, Phrases(phrases), _task(model, asked)
        tenfolds = math.log10(max(len(self.phrases.typed) / SHORT_LIST, 1))
        self.penalty = PENALTY_PER_TENFOLD * tenfolds
        # A model that cannot be told the language is held to its script.
        self.foreign = None
        if asked.language and not model.language_table:
            self.foreign = _foreign_tokens(speller, asked.language)

    def open_decoder(self, engine: Engine) -> Decoder | Search:
        """Starts decoding one utterance or stream."""
        decoder = engine.head.open_decoder(engine.graphs, task=self.task)
        return Search(decoder, self) if self.phrases.typed or self.foreign is not None else decoder


@dataclass
class _Path:
    decoder: Decoder
    score: float = 0.0
    matches: tuple[bytes, ...] = ()


class Search:
    """Stands in for a head's decoder. It has the same methods, but keeps several paths."""

    def __init__(self, decoder: Decoder, guide: Guide) -> None:
        self.guide, self.paths = guide, [_Path(decoder)]

    def feed(self, encoded: Array) -> None:
        """Decodes the next encoder frames, [frames, width]. The hindmost path always steps next."""
        for path in self.paths:
            path.decoder.receive(encoded)
        while moving := [path for path in self.paths if path.decoder.can_step]:
            path = min(moving, key=lambda path: path.decoder.frame)
            others = [other for other in self.paths if other is not path]
            self.paths = self._pruned([*others, *self._steps(path)])

    @property
    def settled(self) -> int:
        """How many of the pending emissions all paths share, and no phrase can still respell."""
        histories = [path.decoder.pending[: self._before_match(path)] for path in self.paths]
        texts = [[(e.token, e.spelling) for e in emissions] for emissions in histories]
        return sum(
            1 for _ in takewhile(lambda steps: len(set(steps)) == 1, zip(*texts, strict=False))
        )

    def forget(self, count: int) -> None:
        """Drops the first emissions, which must be settled."""
        for path in self.paths:
            path.decoder.forget(count)

    @property
    def pending(self) -> list[Emission]:
        """The best path's emissions that have not been taken."""
        return self._best().pending

    def _best(self) -> Decoder:
        return max(self.paths, key=lambda path: path.score).decoder

    def finish(self) -> list[Emission]:
        """The rest of the best path, once the audio has ended."""
        for path in self.paths:
            self._close_phrase(path)
        return self._best().finish()

    def _steps(self, path: _Path) -> Iterator[_Path]:
        """The path after the model's own choice, and after each choice that a phrase wants."""
        guide, blank = self.guide, path.decoder.blank_id
        logits = path.decoder.look()
        scores, best = logits - logits.max(), int(logits.argmax())
        if guide.foreign is not None:
            scores[guide.foreign] = -np.inf
            if guide.foreign[best]:  # something was said, so the blank does not take its place
                scores[blank] = -np.inf
                best = int(scores.argmax())
                scores -= scores[best]
        plausible = np.flatnonzero(scores > -PHRASE_DEFICIT).tolist() if guide.phrases.typed else []
        path.score -= float(np.log(np.exp(scores).sum()))  # which makes them log-probabilities
        for token in sorted(plausible, key=lambda token: -scores[token])[:MAX_CANDIDATES]:
            if token != best and self._is_wanted(path, token):
                rival = _Path(path.decoder.fork(), path.score + float(scores[token]), path.matches)
                yield self._advanced(rival, token)
        yield self._advanced(path, best)

    def _is_wanted(self, path: _Path, token: int) -> bool:
        spelling, phrases = lowered(self.guide.speller.spellings[token]), self.guide.phrases
        if token == path.decoder.blank_id:
            is_inside = any(len(match) > 1 for match in path.matches)
            return is_inside and not path.decoder.blank_ends_text
        if not spelling:  # a special token
            return False
        ends_phrase = phrases.whole(path.matches) and _ends_word(spelling)
        return bool(ends_phrase or phrases.extended(path.matches, spelling))

    def _advanced(self, path: _Path, token: int) -> _Path:
        if spelling := lowered(self.guide.speller.spellings[token]) * path.decoder.emits(token):
            if _ends_word(spelling):
                self._close_phrase(path)
            path.matches = tuple(self.guide.phrases.extended(path.matches, spelling))
        path.decoder.take(token)
        return path

    def _close_phrase(self, path: _Path) -> None:
        """If the text ends in a whole phrase, pays its bonus and gives it the user's capitals."""
        if (whole := self.guide.phrases.whole(path.matches)) is None:
            return
        path.score += max(0, min(BONUS_PER_BYTE * len(whole), MAX_BONUS) - self.guide.penalty)
        typed, emissions = self.guide.phrases.typed[whole], path.decoder.pending
        if typed == whole or len(typed) != len(whole):
            return
        for index in range(self._before_match(path, whole), len(emissions)):
            size = len(self.guide.speller.spelling(emissions[index]))
            emissions[index], typed = replace(emissions[index], spelling=typed[:size]), typed[size:]

    def _before_match(self, path: _Path, match: bytes | None = None) -> int:
        """How many of a path's pending emissions lie before this match, or before its longest."""
        count, left = (
            len(path.decoder.pending),
            len(match or max(path.matches, key=len, default=b"")),
        )
        while left > 0 and count:
            count -= 1
            left -= len(self.guide.speller.spelling(path.decoder.pending[count]))
        return count

    def _pruned(self, paths: list[_Path]) -> list[_Path]:
        """Drops paths that are too far behind, or that a better one has joined."""
        paths.sort(key=lambda path: -path.score)
        kept: dict[object, _Path] = {}
        for path in paths:
            deficit = PHRASE_DEFICIT if path.matches else PLAIN_DEFICIT
            if path.score >= paths[0].score - deficit and len(kept) < MAX_PATHS:
                last = tuple(emission.token for emission in path.decoder.pending[-1:])
                place = (path.decoder.frame, path.decoder.has_stopped)
                kept.setdefault((place, path.matches, last), path)
        return list(kept.values())


def _ends_word(following: bytes) -> bool:
    """Whether a token with this spelling ends the word before it."""
    text = following.decode(errors="replace")
    return not (text[0].isalnum() or text[0] == "\ufffd") or is_unspaced(text)
