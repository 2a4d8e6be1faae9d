"""Word error rate, time and memory on joined clips, against the clips on their own.

python benchmarks/long_audio.py BUNDLE CLIPS MINUTES...
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import soundfile

import asrport
from asrport.speech.folders import read_clips
from asrport.use.bench import peak_bytes
from asrport.validate.metrics import word_errors


def main(bundle, folder, *lengths):
    recognizer, clips = asrport.Recognizer(bundle), read_clips(Path(folder))
    clips, alone = sorted(clips, key=lambda clip: clip.name), {}
    for minutes in map(float, lengths):
        with tempfile.NamedTemporaryFile(suffix=".flac") as file:
            used = []
            with soundfile.SoundFile(file.name, "w", 16000, 1) as joined:
                for clip in itertools.cycle(clips):
                    if joined.frames >= minutes * 60 * 16000:
                        break
                    joined.write(clip.read(16000))
                    used.append(clip)
            started = time.perf_counter()
            found = recognizer.transcribe(file.name)
            speed = found.seconds / (time.perf_counter() - started)
        alone |= {c: recognizer.transcribe(c.path).text for c in set(used) - set(alone)}
        together = word_errors([(" ".join(clip.script for clip in used), found.text)])
        apart = word_errors((clip.script, alone[clip]) for clip in used)
        print(f"{minutes:g} min: {speed:.1f}x real time, peak {peak_bytes() / 1e6:.0f} MB")
        print(f"  joined {together}\n  apart {apart}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
