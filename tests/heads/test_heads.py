"""The greedy loops, on scripted scores."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import asrport
from asrport.contract.model import HeadSpec
from asrport.contract.source import Observation
from asrport.heads.catalog import head_for
from asrport.heads.head import Decoded, Emission

TDT = HeadSpec("tdt", 4, 3, durations=(0, 1, 3), lstm_layers=1, lstm_width=1, max_symbols=2)


class ScriptedGraph:
    """Answers each step from a list of (token, index of the duration), and records its inputs."""

    def __init__(self, script):
        self.script, self.seen = iter(script), []

    def __call__(self, feed):
        self.seen.append(tuple(int(feed[role].item()) for role in ("frame", "token", "hidden")))
        token, duration = next(self.script)
        scores = {"token_logits": np.eye(4)[token], "duration_logits": np.eye(3)[duration]}
        return scores | {"next_hidden": feed["hidden"] + 1, "next_cell": feed["cell"]}


def decode(spec, script, frames, **options):
    graph = ScriptedGraph(script)
    decoder = head_for(spec).open_decoder({"decoder_joint": graph}, **options)
    for piece in np.split(np.arange(frames)[:, None], [3]):
        decoder.feed(piece)
    return graph.seen, [(emission.token, emission.frame) for emission in decoder.decoded.emissions]


def test_the_greedy_loop_follows_a_golden_trace():
    seen, emitted = decode(TDT, [(3, 0), (1, 0), (1, 0), (2, 2), (3, 1), (0, 1)], 7)
    assert seen == [(0, 3, 0), (1, 3, 0), (1, 1, 1), (2, 1, 2), (5, 2, 3), (6, 2, 3)]
    assert emitted == [(1, 1), (1, 1), (2, 2), (0, 6)]


@pytest.mark.parametrize(("stop_ids", "by_source"), [((), [0] * 7), ((1,), [0])])
def test_only_validation_gives_up_where_the_source_does(stop_ids, by_source):
    spec = replace(TDT, cap_frame=False, cap_clip=True, stop_ids=stop_ids)
    stuck = [(1, 0)] * 99
    assert [frame for _, frame in decode(spec, stuck, 4, clip_frames=4)[1]] == by_source
    assert [frame for _, frame in decode(spec, stuck, 4)[1]] == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("kind", ["ctc", "rnnt"])
@pytest.mark.parametrize(("margin", "exact"), [(1e-5, True), (0.01, False)])
def test_only_a_tie_excuses_another_step(kind, margin, exact):
    tokens, durations, margins = np.array([1, 2, 3]), np.ones(3), np.array([1, margin, 1])
    source = Observation(None, tokens, durations, margins, tokens, np.arange(3), None, 1.0, "")
    found = Decoded([1, 4, 3], [1, 1, 1], [Emission(1, frame, 1, 1.0) for frame in range(3)])
    assert head_for(HeadSpec(kind, 6, 5)).agreement(source, found).exact == exact


def test_only_sources_and_runtimes_know_one_head_from_another():
    by_name = re.compile(
        r"text_decoder|heads\.(attention|ctc|transducer)|kind (==|!=|in) \(?[\"'](aed|ctc|rnnt|tdt)"
    )
    root = Path(asrport.__file__).parent
    places = {
        path.relative_to(root).parts[:2]
        for path in root.rglob("*")
        if path.suffix in (".py", ".md", ".html") and by_name.search(path.read_text("utf-8"))
        if path.parent.name != "usage"  # the layouts' snippets
    }
    assert {place[0] for place in places} == {"contract", "heads", "layouts", "loaders"}, places
