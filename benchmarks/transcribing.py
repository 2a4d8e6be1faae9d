"""Live text, phrases and languages, on clips with scripts.

python benchmarks/transcribing.py BUNDLE CLIPS live|phrases|language [EVERY_NTH]
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import regex
from langcodes import Language

import asrport
from asrport.speech.folders import read_clips
from asrport.speech.sets import built_in
from asrport.use.bench import peak_bytes
from asrport.validate.metrics import marked_words, word_errors, words_of

RATE = 16_000
RARE_LETTERS = 5


def live(recognizer, clips, all_clips):
    """The clips joined, and fed by tenths of a second. A delay includes the time to compute."""
    samples = np.concatenate([clip.read(RATE) for clip in clips])
    stream, words, delays, first_text, spent = recognizer.stream(), [], [], None, 0.0
    for start in range(0, len(samples), RATE // 10):
        started = time.perf_counter()
        fresh = stream.feed(samples[start : start + RATE // 10])
        spent += (taken := time.perf_counter() - started)
        delays += [stream.seconds + taken - word.end for word in fresh]
        first_text = first_text or (stream.partial and stream.seconds + taken)
        words += fresh
    words += stream.finish()
    script, offline = " ".join(clip.script for clip in clips), recognizer.transcribe(samples)
    print(f"{stream.seconds:.0f} s at {spent / stream.seconds:.2f} of real time")
    print(f"first text {first_text - offline.words[0].start:.2f} s after the first word began")
    print("delay, by quarter:", [f"{np.median(part):.2f}" for part in np.array_split(delays, 4)])
    print("live:", word_errors([(script, " ".join(word.text for word in words))]))
    print("offline:", word_errors([(script, offline.text)]), f"peak {peak_bytes() / 1e6:.0f} MB")


def errors_by_kind(script, heard, listed):
    """Counts as in Le et al. 2021: an inserted word belongs to the list if it is on it."""
    counts = Counter()
    for equal, expected, found in marked_words(script, heard):
        counts.update(() if equal else (word in listed for word in (expected or found).split()))
    return counts


def phrases(recognizer, clips, all_clips):
    """A clip's list has its rare words, and those of other clips up to the list's size.

    A word is rare if it has five letters or more and is said once in all the scripts.
    """
    said = Counter(w for c in all_clips + built_in("calibration").clips for w in words_of(c.script))
    rare = sorted(w for w, count in said.items() if count == 1 and len(w) >= RARE_LETTERS)
    rng, errors, seconds = np.random.default_rng(0), {}, Counter()
    for clip in clips:
        samples, listed = clip.read(RATE), set(rare) & set(words_of(clip.script))
        others = rng.permutation([word for word in rare if word not in listed]).tolist()
        lists = {size: [*listed, *others][:size] for size in (0, 100, 1000)}
        for size, words in lists.items():
            started = time.perf_counter()
            heard = recognizer.transcribe(samples, phrases=words).text
            seconds[size] += time.perf_counter() - started
            errors[size] = errors.get(size, Counter()) + errors_by_kind(clip.script, heard, listed)
    for size, counts in errors.items():
        print(f"{size} phrases: {counts[True]} errors on the clips' listed words,", end=" ")
        print(f"{counts[False]} on others, {seconds[size] / seconds[0]:.2f} of the time")


def language(recognizer, clips, all_clips):
    """Cuttings of 1.5 s. A word is right if its clip's script has it."""
    counts = {False: Counter(), True: Counter()}
    for clip in clips:
        samples, script = clip.read(RATE), set(words_of(clip.script))
        own = regex.compile(rf"\p{{scx={Language.get(clip.language).maximize().script}}}")
        for start in (2 * RATE, 5 * RATE):
            for is_told, tally in counts.items():
                cutting, code = samples[start : start + 3 * RATE // 2], is_told and clip.language
                words = words_of(recognizer.transcribe(cutting, language=code or None).text)
                slipped = any(word.isalpha() and not own.search(word) for word in words)
                tally.update(cuttings=1, slipped=slipped, right=sum(w in script for w in words))
                tally.update(words=len(words))
    print("without:", dict(counts[False]), "\nwith --language:", dict(counts[True]))


def main(bundle, folder, mode, every_nth="1"):
    clips = read_clips(Path(folder))
    run = {"live": live, "phrases": phrases, "language": language}[mode]
    run(asrport.Recognizer(bundle), clips[:: int(every_nth)], clips)


if __name__ == "__main__":
    main(*sys.argv[1:])
