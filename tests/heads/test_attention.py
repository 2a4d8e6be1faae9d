"""The attention decoder's loop, on a graph that says what a test tells it to."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrport.contract.model import HeadSpec, TextDecoderSpec
from asrport.heads.attention import length_without_loop
from asrport.heads.catalog import head_for

END, PROMPT_TOKENS = 0, 4
TEXT = TextDecoderSpec({"en": 1}, "en", 1, 1, 1, 1, 200, False, (2,), (3, 4), ())


def decoded(ranked, frames=100, clip_frames=None):
    """`ranked` gives the tokens that may follow a text, the best first. The cache is the tokens."""

    def graph(feed):
        cache = np.concatenate([feed["cache"], feed["tokens"][..., None].repeat(2, 2)], 1)
        scores = np.full((1, 10), -9.0)
        for place, token in enumerate(ranked(cache[0, PROMPT_TOKENS:, 0].astype(int).tolist())):
            scores[0, token] = -place
        return {"token_logits": scores, "next_cache": cache}

    head = head_for(HeadSpec("aed", 10, END, text_decoder=TEXT))
    decoder = head.open_decoder({"decoder": graph}, clip_frames)
    decoder.feed(np.zeros((frames, 2), np.float32))
    return decoder.finish()


def stuck(text):
    """After 9, it would say 5 6 for ever. Its second thought is to go on with 7 8."""
    return {9: [5], 5: [6], 6: [5, 7], 7: [8], 8: [END]}[text[-1]] if text else [9]


def test_a_loop_is_cut_to_one_round_and_the_rest_is_kept():
    emissions = decoded(stuck)
    assert [e.token for e in emissions] == [9, 5, 6, 7, 8]
    assert [(e.frame, e.frames) for e in emissions] == [(start, 20) for start in range(0, 100, 20)]


@pytest.mark.parametrize(("frames", "tokens"), [(100, 146), (400, 196)])
def test_validation_sees_the_loop_up_to_the_sources_limit(frames, tokens):
    assert len(decoded(stuck, frames, clip_frames=frames)) == tokens


def test_a_model_that_only_loops_still_ends():
    assert len(decoded(lambda text: [5, 6])) <= 146


@given(st.lists(st.integers(1, 9), min_size=1, max_size=20, unique=True), st.integers(1, 3))
def test_saying_something_three_times_is_no_loop(words, times):
    assert length_without_loop([0, *words * times]) == 1 + len(words) * times
