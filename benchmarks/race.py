"""Race a native bundle against the stock baseline, in one process, taking turns clip by clip.

    python benchmarks/race.py BUNDLE STOCK SPEECH MODE EVERY_NTH VARIANT...

MODE is speech, robustness, grid or memory.
SPEECH has `english/` and `european/`, each with a manifest.jsonl that names speakers. A variant
may be OURS:STOCK, as in q4:q4f16. Sessions have default options but for the thread count, and
decoding is the card's plain greedy loop. EVERY_NTH thins the clips; in the grid it leaves out the
cells with over 800 / EVERY_NTH seconds of audio.
"""

import hashlib
import json
import multiprocessing
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnxruntime
import soxr

from asrport.client.features import FrontEnd
from asrport.client.manifest import read_interface
from asrport.client.text import Speller
from asrport.heads.head import Emission
from asrport.layouts.native import SUFFIXES
from asrport.speech.folders import read_clips
from asrport.use.bench import peak_bytes
from asrport.validate.metrics import word_errors

RATE = 16_000


class Contestant:
    def __init__(self, folder, variant, head, threads=2):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        stems = ["model"] if head.kind == "ctc" else ["encoder_model", "decoder_joint_model"]
        paths = [f"{folder}/onnx/{s}{SUFFIXES.get(variant, f'_{variant}')}.onnx" for s in stems]
        self.sessions = [onnxruntime.InferenceSession(path, options) for path in paths]
        self.head = head

    def greedy(self, frames):
        head = self.head
        if head.kind == "ctc":
            path = frames.argmax(1).tolist()
            return [token for i, token in enumerate(path) if [token] != path[i - 1 : i]]
        hidden = cell = np.zeros((head.lstm_layers, 1, head.lstm_width), np.float32)
        tokens, at = [head.blank_id], 0
        while at < len(frames) and len(tokens) < head.max_symbols * len(frames):
            feed = {"encoder_outputs": frames[None, None, at], "input_ids": np.array([tokens[-1:]])}
            scores, durations, *states = self.sessions[1].run(
                None, feed | {"state_h": hidden, "state_c": cell}
            )
            token, duration = int(scores.argmax()), head.durations[durations.argmax()]
            if token == head.blank_id:
                at += max(duration, 1)
            else:
                tokens.append(token)
                (hidden, cell), at = states, at + duration
        return tokens

    def run(self, features, valid, batch=1):
        """Returns the seconds from features to tokens, and the tokens."""
        mask = (np.arange(len(features)) < valid).astype(np.int64)
        feed = {
            "input_features": np.stack([features] * batch),
            "attention_mask": np.stack([mask] * batch),
        }
        time.sleep(0.1)  # lets the other side's threads stop spinning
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
    def __init__(self, bundle, stock):
        interface = read_interface(Path(bundle))
        self.folders, self.head = (bundle, stock), interface.model.head
        self.front_end = FrontEnd.from_bundle(Path(bundle), interface.model.features)
        self.speller = Speller(Path(bundle), interface)

    def sides(self, variant, threads=2):
        names = (variant.split(":") * 2)[:2]
        return [
            Contestant(f, n, self.head, threads) for f, n in zip(self.folders, names, strict=True)
        ]

    def timed_text(self, side, features):
        seconds, tokens = side.run(*features)
        return seconds, self.speller.text(Emission(token, 0, 1, 1) for token in tokens)

    def fp32_texts(self, clips):
        """Kept in the stock folder, since they take longer than the race itself."""
        path, exact = Path(self.folders[1], "fp32-texts.json"), None
        known = json.loads(path.read_bytes()) if path.exists() else {}
        keys = [hashlib.sha256(samples).hexdigest() for samples in clips]
        for key, samples in zip(keys, clips, strict=True):
            if key not in known:
                exact = exact or Contestant(self.folders[0], "fp32", self.head)
                known[key] = self.timed_text(exact, self.front_end(samples))[1]
        path.write_text(json.dumps(known))
        return [known[key] for key in keys]

    def on_speech(self, sets, variants):
        features = {name: list(map(self.front_end, clips)) for name, clips in sets.items()}
        truth = {name: self.fp32_texts(clips) for name, clips in sets.items()}
        for variant in variants:
            sides = self.sides(variant)
            for name, clips in features.items():
                runs = [[self.timed_text(side, clip) for side in sides] for clip in clips]
                row = {"variant": variant, "set": name, "clips": len(clips)}
                for label, results in zip(("ours", "stock"), zip(*runs, strict=True), strict=True):
                    seconds, texts = zip(*results, strict=True)
                    errors = word_errors(zip(truth[name], texts, strict=True))
                    speed = sum(map(len, sets[name])) / RATE / sum(seconds)
                    row[label] = {
                        "speed": round(speed, 2),
                        "drift": round(100 * errors.rate, 2),
                        **vars(errors),
                    }
                print(
                    json.dumps(
                        row | {"ratio": round(row["ours"]["speed"] / row["stock"]["speed"], 2)}
                    ),
                    flush=True,
                )
            del sides

    def on_grid(self, speech, every_nth, variants):
        audio = np.concatenate(speech_sets(speech)["english"])
        for variant, threads in ((variant, threads) for variant in variants for threads in (2, 1)):
            for seconds, batch in ((s, b) for s in (2, 8, 30, 100) for b in (1, 8)):
                if seconds * batch > 800 / every_nth:
                    continue
                if seconds == 2 or batch == 8:  # fresh sessions, or the large cells' memory adds up
                    sides = None
                    sides = self.sides(variant, threads)
                    [side.run(*self.front_end(audio[:RATE])) for side in sides]
                totals = np.zeros(2)
                for turn in range(max(1, 48 // (seconds * batch))):
                    clip = self.front_end(audio[(60 + turn * seconds) * RATE :][: seconds * RATE])
                    totals += [side.run(*clip, batch)[0] for side in sides]
                cell = {"variant": variant, "threads": threads, "seconds": seconds, "batch": batch}
                print(json.dumps(cell | {"ratio": round(totals[1] / totals[0], 2)}), flush=True)

    def peak_megabytes(self, folder, variant, clips):
        side, peaks = Contestant(folder, variant, self.head), []
        for clip in clips:
            side.run(*clip)
            peaks.append(round(peak_bytes() / 1e6))
        return peaks

    def on_memory(self, speech, variants):
        """After an 8 s clip and after a 100 s one, each side in a new process."""
        audio = np.concatenate(speech_sets(speech)["english"])
        clips = [self.front_end(audio[: seconds * RATE]) for seconds in (8, 100)]
        for variant in variants:
            for label, folder in zip(("ours", "stock"), self.folders, strict=True):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    peaks = pool.apply(self.peak_megabytes, (folder, variant, clips))
                print(json.dumps({"variant": variant, label: peaks}), flush=True)


def main(bundle, stock, speech, mode, every_nth, *variants):
    race = Race(bundle, stock)
    if mode == "grid":
        race.on_grid(speech, int(every_nth), variants)
    elif mode == "memory":
        race.on_memory(speech, variants)
    else:
        sets = {"speech": speech_sets, "robustness": degraded_sets}[mode](speech)
        race.on_speech({name: clips[:: int(every_nth)] for name, clips in sets.items()}, variants)


if __name__ == "__main__":
    main(*sys.argv[1:])
