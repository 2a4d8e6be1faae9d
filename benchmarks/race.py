"""Race a native bundle against the stock baseline, in one process, taking turns clip by clip.

    python benchmarks/race.py BUNDLE STOCK SPEECH MODE EVERY_NTH SIDE...

MODE is speech, robustness, grid, long or memory. A side is a variant of the bundle, such as q8, or
of the baseline, such as stock:q8; ratios are against the first. SPEECH has `english/` and
`european/`, each with a manifest.jsonl that names speakers; an English model hears only the first.
Sessions have default options but for the thread count. EVERY_NTH thins the clips; in the grid it
leaves out the cells with over 800 / EVERY_NTH seconds of audio.
"""

import hashlib
import json
import multiprocessing
import sys
import time
from collections import defaultdict
from itertools import batched, product
from pathlib import Path

import numpy as np
import onnxruntime
import soxr

import asrport
from asrport.artifacts.manifest import read_manifest
from asrport.client.features import FrontEnd
from asrport.client.manifest import read_interface
from asrport.client.text import Speller
from asrport.heads.catalog import head_for
from asrport.layouts.native import SUFFIXES
from asrport.speech.folders import read_clips
from asrport.use.bench import peak_bytes
from asrport.validate.metrics import word_errors

RATE = 16_000


class Contestant:
    """Features to tokens, by the head's plain greedy loop."""

    def __init__(self, folder, interface, variant, threads=2):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        specs, suffix = next(iter(interface.graphs.values())), SUFFIXES.get(variant, f"_{variant}")
        stems = ["encoder_model", "decoder_joint_model"] if specs[1:] else ["model"]
        paths = [f"{folder}/onnx/{stem}{suffix}.onnx" for stem in stems]
        self.sessions = [onnxruntime.InferenceSession(path, options) for path in paths]
        self.head, self.decoder_spec = head_for(interface.model.head), specs[-1]

    def step(self, feed):
        spec = self.decoder_spec
        results = self.sessions[1].run(None, {port.name: feed[port.role] for port in spec.inputs})
        return {port.role: value for port, value in zip(spec.outputs, results, strict=True)}

    def greedy(self, frames):
        decoder = self.head.open_decoder({"decoder_joint": self.step})
        decoder.feed(frames)
        return decoder.finish()

    def run(self, features, valid, batch=1):
        """Returns the seconds from features to tokens, and the emissions."""
        mask = (np.arange(len(features)) < valid).astype(np.int64)
        feed = {
            "input_features": np.stack([features] * batch),
            "attention_mask": np.stack([mask] * batch),
        }
        time.sleep(0.05)  # lets the other side's threads stop spinning
        started = time.perf_counter()
        encoded, lengths = self.sessions[0].run(None, feed)
        tokens = [self.greedy(rows[:length]) for rows, length in zip(encoded, lengths, strict=True)]
        return time.perf_counter() - started, tokens[0]


def speech_sets(speech):
    sets = {n: [c.read(RATE) for c in read_clips(Path(speech, n))] for n in ("english", "european")}
    lines = Path(speech, "english/manifest.jsonl").read_text("utf-8").splitlines()
    by_speaker = defaultdict(list)
    for line, samples in zip(lines, sets["english"], strict=True):
        by_speaker[json.loads(line)["speaker"]].append(samples)
    joined = (np.concatenate(clips) for clips in by_speaker.values())
    return sets | {"long": [clip for clip in joined if 40 * RATE <= len(clip) <= 120 * RATE]}


def degraded_sets(speech):
    clips, rng = speech_sets(speech)["english"], np.random.default_rng(0)

    def quiet_edges(clip):
        edge = np.minimum(np.arange(len(clip)), np.arange(len(clip))[::-1]) < 2 * RATE
        return np.where(edge, clip * 10 ** (-25 / 20), clip).astype(np.float32)

    return {
        "quiet edges": [quiet_edges(clip) for clip in clips],
        "noise at 5 dB": [
            c + rng.normal(0, c.std() * 0.56, len(c)).astype(np.float32) for c in clips
        ],
        "8 kHz": [soxr.resample(soxr.resample(clip, RATE, 8000), 8000, RATE) for clip in clips],
    }


class Race:
    def __init__(self, bundle, stock, names):
        self.bundle, self.stock, self.names = Path(bundle), Path(stock), names
        self.interface = read_interface(self.bundle)
        self.front_end = FrontEnd.from_bundle(self.bundle, self.interface.model.features)
        self.speller = Speller(self.bundle, self.interface)

    def side(self, name, threads=2):
        folder = self.stock if name.startswith("stock:") else self.bundle
        return Contestant(folder, self.interface, name.removeprefix("stock:"), threads)

    def timed_text(self, side, features):
        seconds, emissions = side.run(*features)
        return seconds, self.speller.text(emissions)

    def fp32_texts(self, clips):
        """Kept in the stock folder, since they take longer than the race itself."""
        path, exact = self.stock / "fp32-texts.json", None
        known = json.loads(path.read_bytes()) if path.exists() else {}
        keys = [hashlib.sha256(samples).hexdigest() for samples in clips]
        for key, samples in zip(keys, clips, strict=True):
            if key not in known:
                exact = exact or self.side("fp32")
                known[key] = self.timed_text(exact, self.front_end(samples))[1]
        path.write_text(json.dumps(known))
        return [known[key] for key in keys]

    def on_speech(self, sets):
        truth = {name: self.fp32_texts(clips) for name, clips in sets.items()}
        sides = [self.side(name) for name in self.names]
        for label, clips in sets.items():
            runs = [
                [self.timed_text(s, clip) for s in sides] for clip in map(self.front_end, clips)
            ]
            for name, results in zip(self.names, zip(*runs, strict=True), strict=True):
                seconds, texts = zip(*results, strict=True)
                errors = word_errors(zip(truth[label], texts, strict=True))
                report(
                    set=label,
                    side=name,
                    speed=sum(map(len, clips)) / RATE / sum(seconds),
                    ratio=sum(run[0][0] for run in runs) / sum(seconds),
                    drift=100 * errors.rate,
                    **vars(errors),
                )

    def on_long_recording(self, clips):
        """`transcribe` on the clips joined, against the first side on them one by one."""
        plain = self.side(self.names[0])
        for name in self.names[1:]:
            recognizer, totals = asrport.Recognizer(self.bundle, name), np.zeros(2)
            for group in batched(clips, 80, strict=False):
                totals[0] += sum(plain.run(*self.front_end(clip))[0] for clip in group)
                started = time.perf_counter()
                recognizer.transcribe(np.concatenate(group))
                totals[1] += time.perf_counter() - started
            speed = sum(map(len, clips)) / RATE / totals[1]
            report(side=name, speed=speed, ratio=totals[0] / totals[1])

    def on_grid(self, audio, every_nth):
        for threads, batch in product((2, 1), (1, 8)):
            sides = None  # fresh sessions, or the large cells' memory adds up
            sides = [self.side(name, threads) for name in self.names]
            [side.run(*self.front_end(audio[:RATE])) for side in sides]
            for seconds in (s for s in (2, 8, 30, 100) if s * batch <= 800 / every_nth):
                totals = np.zeros(len(sides))
                for turn in range(max(1, 32 // (seconds * batch))):
                    clip = self.front_end(audio[(60 + turn * seconds) * RATE :][: seconds * RATE])
                    totals += [side.run(*clip, batch)[0] for side in sides]
                ratios = dict(zip(self.names[1:], totals[0] / totals[1:], strict=True))
                report(threads=threads, seconds=seconds, batch=batch, **ratios)

    def load_and_peaks(self, name, clips):
        started = time.perf_counter()
        side = self.side(name)
        found = {"load_seconds": time.perf_counter() - started}
        for seconds, clip in clips.items():
            side.run(*clip)
            found[f"peak_mb_{seconds}_s"] = round(peak_bytes() / 1e6)
        return found

    def on_memory(self, audio):
        """After an 8 s clip and after a 100 s one, each side in a new process."""
        clips = {seconds: self.front_end(audio[: seconds * RATE]) for seconds in (8, 100)}
        for name in self.names:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                report(side=name, **pool.apply(self.load_and_peaks, (name, clips)))


def report(**row):
    print(
        json.dumps({k: round(v, 2) if isinstance(v, float) else v for k, v in row.items()}),
        flush=True,
    )


def main(bundle, stock, speech, mode, every_nth, *names):
    race, every_nth = Race(bundle, stock, names), int(every_nth)
    sets = (degraded_sets if mode == "robustness" else speech_sets)(speech)
    if read_manifest(race.bundle).settings.languages == ("en",):
        sets.pop("european", None)
    if mode == "grid":
        race.on_grid(np.concatenate(sets["english"]), every_nth)
    elif mode == "memory":
        race.on_memory(np.concatenate(sets["english"]))
    elif mode == "long":
        race.on_long_recording(sets["english"][::every_nth])
    else:
        race.on_speech({name: clips[::every_nth] for name, clips in sets.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
