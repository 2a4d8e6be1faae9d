"""Word errors, and the agreement of two arrays."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import jiwer
import numpy as np

from asrport.contract.weights import Array

MAX_SNR_DB = 200.0
# Spellings that readers take for the same: Arabic and Persian yeh and kaf, and apostrophes. The
# joiners, the tatweel, Arabic vowel marks and soft hyphens do not make another word.
_FOLDED = str.maketrans(
    "يىك’ʼ", "ییک''", "\u200c\u200d\u0640\u00ad" + "".join(map(chr, range(0x64B, 0x653)))
)


def _fold(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    if "\u3040" <= character <= "\u9fff":  # Chinese and Japanese have no spaces between words
        return f" {character} "
    return character if unicodedata.category(character)[0] in "LMN" or character == "'" else " "


def words_of(text: str) -> list[str]:
    """The words of a text, without case and punctuation, in any script. Accents count."""
    folded = unicodedata.normalize("NFKC", text).casefold().translate(_FOLDED)
    return [word for spelt in "".join(map(_fold, folded)).split() if (word := spelt.strip("'"))]


@dataclass(frozen=True)
class WordErrors:
    """Counts of expected words and of errors. Deletions are among the errors."""

    words: int = 0
    errors: int = 0
    deletions: int = 0

    @property
    def rate(self) -> float:
        """The word error rate, as a fraction."""
        return self.errors / max(self.words, 1)


def _align(expected: str, heard: str) -> jiwer.WordOutput:
    return jiwer.process_words(" ".join(words_of(expected)), " ".join(words_of(heard)))


def word_errors(pairs: Iterable[tuple[str, str]]) -> WordErrors:
    """The errors of (expected, heard) pairs, summed."""
    words = errors = deletions = 0
    for result in (_align(*pair) for pair in pairs):
        words += result.hits + result.substitutions + result.deletions
        errors += result.substitutions + result.deletions + result.insertions
        deletions += result.deletions
    return WordErrors(words, errors, deletions)


def marked_words(expected: str, heard: str) -> list[tuple[bool, str, str]]:
    """Runs of (whether they are equal, expected words, heard words)."""
    result = _align(expected, heard)
    return [
        (
            run.type == "equal",
            " ".join(result.references[0][run.ref_start_idx : run.ref_end_idx]),
            " ".join(result.hypotheses[0][run.hyp_start_idx : run.hyp_end_idx]),
        )
        for run in result.alignments[0]
    ]


def row_snr_db(expected: Array, found: Array, scores: bool = False) -> Array:
    """The signal-to-noise ratio of each row of two arrays [rows, width].

    `scores` are compared up to each row's offset, which a softmax ignores. Rows that are missing
    or not finite get the lowest ratio.
    """
    if not is_usable(expected, found):
        return np.full(len(expected), -MAX_SNR_DB)
    signal, noise = expected.astype(np.float64), found.astype(np.float64) - expected
    if scores:
        signal, noise = (rows - rows.mean(1, keepdims=True) for rows in (signal, noise))
    ratio = (np.square(signal).sum(1) + 1e-30) / (np.square(noise).sum(1) + 1e-50)
    return np.asarray(np.minimum(10 * np.log10(ratio), MAX_SNR_DB))


def snr_db(expected: Array, found: Array, scores: bool = False) -> float:
    """The median of `row_snr_db`."""
    return round(float(np.median(row_snr_db(expected, found, scores))), 2)


def is_usable(expected: Array, found: Array) -> bool:
    """Whether an output is finite, and has the expected shape."""
    return expected.shape == found.shape and bool(np.isfinite(found).all())
