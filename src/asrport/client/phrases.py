"""Follows a user's phrases through the text as it is spelt, token by token, in any letter case."""

import unicodedata
from collections.abc import Iterable

from asrport.client.text import is_unspaced
from asrport.errors import OptionError

MAX_PHRASES, MAX_PHRASE_CHARACTERS = 100_000, 100


def lowered(spelling: bytes) -> bytes:
    """UTF-8 in lower case. A token that is only part of a character stays as it is."""
    return spelling.decode(errors="surrogateescape").lower().encode(errors="surrogateescape")


class Phrases:
    """A match is the lower-case text that has been spelt of some phrase, with its leading space."""

    def __init__(self, phrases: Iterable[str]) -> None:
        if isinstance(phrases, str | bytes):
            raise OptionError("`phrases` must be a list of phrases, not one string.")
        # Each whole match, and how the user typed it.
        self.typed: dict[bytes, bytes] = {}
        for number, phrase in enumerate(phrases, 1):
            phrase = " ".join(unicodedata.normalize("NFC", phrase).replace("’", "'").split())
            if len(phrase) > MAX_PHRASE_CHARACTERS or number > MAX_PHRASES:
                raise OptionError(
                    f"Phrase {number} is past the limit of {MAX_PHRASES:,} phrases of "
                    f"{MAX_PHRASE_CHARACTERS} characters. Give one name or term in each."
                )
            for form in (f" {phrase}", phrase)[: 1 + is_unspaced(phrase)] if phrase else ():
                self.typed.setdefault(lowered(form.encode()), form.encode())
        self._beginnings = {whole[:n] for whole in self.typed for n in range(1, len(whole) + 1)}

    def extended(self, matches: Iterable[bytes], spelling: bytes) -> list[bytes]:
        """The matches that are left once a token's lower-case spelling is added, longest first."""
        longer = (match + spelling for match in (*matches, b""))
        return [match for match in longer if match in self._beginnings]

    def whole(self, matches: Iterable[bytes]) -> bytes | None:
        """The longest of the matches that is a whole phrase."""
        return next((match for match in matches if match in self.typed), None)
