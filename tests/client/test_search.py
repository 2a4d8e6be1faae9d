"""Phrases and languages, on scripted scores, through each kind of head."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from asrport.client.search import Guide
from asrport.client.text import Speller
from asrport.contract.model import HeadSpec, Task
from asrport.errors import OptionError
from asrport.heads.catalog import head_for

PIECES = ["▁the", "▁cat", "▁kat", "ya", "yo", "s", "▁sat", ".", "▁кот", "▁7", "<en>", "<blank>"]
BLANK = len(PIECES) - 1


def joint(feed):
    """A frame holds its own scores. An RNNT says its token once, and then the blank."""
    scores = feed["frame"][0, 0]
    has_spoken = feed["hidden"].item() == scores[-1]
    logits = np.eye(len(PIECES))[BLANK] * 30 if has_spoken else scores[:-1]
    state = {"next_hidden": scores[-1:], "next_cell": feed["cell"]}
    return {"token_logits": logits, "duration_logits": np.array([0, 1])} | state


@pytest.fixture(params=["ctc", "rnnt", "tdt"])
def hear(request, tmp_path):
    (tmp_path / "tokens.json").write_text(json.dumps({"tokens": PIECES}))
    model = SimpleNamespace(frame_seconds=1, features=SimpleNamespace(leading_silence_seconds=0))
    interface = SimpleNamespace(
        vocabulary_path="tokens.json", special_ids=[BLANK - 1, BLANK], model=model
    )
    speller, kind = Speller(tmp_path, interface), request.param
    durations = (0, 1) if kind == "tdt" else ()
    head = head_for(HeadSpec(kind, len(PIECES), BLANK, False, durations, 1, 1))
    model.head, model.language_table = head.spec, None
    engine = SimpleNamespace(head=head, graphs={"decoder_joint": joint})

    def run(steps, phrases=(), language=None):
        """Each step gives its pieces' distances behind the best."""
        frames = np.array([[-step.get(piece, 30.0) for piece in PIECES] for step in steps])
        if kind != "ctc":
            frames = np.c_[frames, 1 + np.arange(len(frames))]
        decoder, settled = Guide(speller, model, phrases, Task(language)).open_decoder(engine), []
        for frame in frames:
            decoder.feed(frame[None])
            settled += decoder.pending[: decoder.settled]
            decoder.forget(decoder.settled)
        return speller.text(settled + decoder.finish())

    return run


DOUBTFUL = [{"▁the": 0}, {"▁cat": 0, "▁kat": 2}, {"yo": 0, "ya": 1}, {"▁sat": 0}]


def test_a_phrase_that_fits_wins_and_has_the_users_capitals(hear):
    assert hear(DOUBTFUL) == "the catyo sat"
    assert hear(DOUBTFUL, ["katya"]) == "the katya sat"
    assert hear(DOUBTFUL, ["The KatYa"]) == "The KatYa sat"
    assert hear(DOUBTFUL[:3], ["Katya"]) == "the Katya"


def test_a_special_token_may_follow_a_phrase(hear):
    assert hear([*DOUBTFUL[:3], {"▁sat": 0, "<en>": 1}], ["Katya"]) == "the Katya sat"


def test_part_of_a_phrase_changes_nothing(hear):
    assert hear(DOUBTFUL, ["katrina", "katya stood", "at"]) == "the catyo sat"
    assert hear([*DOUBTFUL[:3], {"s": 0}], ["Katya"]) == "the catyos"


def test_a_phrase_does_not_overrule_what_was_clearly_said(hear):
    assert hear([{"▁cat": 0, "▁kat": 7}, {"yo": 0, "ya": 7}], ["katya"]) == "catyo"


def test_a_language_keeps_to_its_script_and_drops_no_word(hear):
    steps = [{"▁cat": 0, "<blank>": 1, "▁кот": 3}, {"▁7": 0}, {".": 0}]
    assert hear(steps, language="en-GB") == hear(steps, language="sr-Latn") == "cat 7."
    assert hear(steps, language="uk") == "кот 7."


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"language": "Ukrainian"}, "not a language's code"),
        ({"language": "el"}, "cannot write el"),
        ({"phrases": "katya"}, "list of phrases"),
        ({"phrases": ["a" * 101]}, "limit"),
    ],
)
def test_wrong_hints_are_refused(hear, options, cause):
    with pytest.raises(OptionError, match=cause):
        hear(DOUBTFUL, **options)
