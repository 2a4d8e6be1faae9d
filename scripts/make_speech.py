"""Synthesise the built-in clips: `python scripts/make_speech.py calibration validation`.

It needs piper-tts and espeak-ng.
The piper voices are trained on public-domain recordings (LJ Speech and LibriVox).
"""

import io
import itertools
import json
import shutil
import subprocess
import sys
import tomllib
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import av
import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper_tts import PiperVoice, SynthesisConfig

RATE = 16_000
ROOT = Path(__file__).parents[1]
PIPER_VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}


@cache
def piper_voice(name: str) -> PiperVoice:
    hf_hub_download("rhasspy/piper-voices", PIPER_VOICES[name] + ".json")
    return PiperVoice.load(hf_hub_download("rhasspy/piper-voices", PIPER_VOICES[name]))


def speak(text: str, language: str, voice: str, pitch: float = 1.0) -> np.ndarray:
    if voice in PIPER_VOICES:
        piper = piper_voice(voice)
        piper.config.espeak_voice = language  # they learnt "en" phonemes, and garble "en-us"
        chunks = list(piper.synthesize(text, SynthesisConfig(length_scale=pitch)))
        rate = chunks[0].sample_rate
        pause = np.zeros(rate // 4, np.float32)
        samples = np.concatenate([part for c in chunks for part in (c.audio_float_array, pause)])
    else:
        command = ["espeak-ng", "-v", language, "-s", "150", "--stdout", text]
        wav = subprocess.run(command, check=True, capture_output=True).stdout
        samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    return soxr.resample(samples, rate * pitch, RATE)


def roughen(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a room, a microphone and noise, so that calibration sees more than studio speech."""
    samples = np.pad(samples, rng.integers(0, RATE // 2, 2))
    size = len(samples) + RATE
    room = rng.standard_normal(RATE // 3) * np.exp(-np.arange(RATE // 3) / rng.uniform(200, 900))
    room *= rng.uniform(0, 0.03)
    room[0] = 1
    hertz = np.fft.rfftfreq(size, 1 / RATE)
    colour = 10 ** np.interp(hertz, np.linspace(0, RATE / 2, 9), rng.normal(0, 0.2, 9))
    if rng.random() < 0.1:
        colour *= (hertz > 250) & (hertz < 3600)
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(room, size) * colour
    speech = np.fft.irfft(spectrum, size)[: len(samples)]
    tilt = (hertz + 50) ** -rng.uniform(0, 1)
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(size)) * tilt, size)[: len(samples)]
    return speech + noise * speech.std() / noise.std() * 10 ** (-rng.uniform(12, 45) / 20)


def takes(name: str, scripts: dict[str, list[str]]) -> Iterator[tuple[str, str, str]]:
    """Yield (language, text, voice). Calibration has piper's voices read every language."""
    voices = itertools.cycle(PIPER_VOICES)
    for language, texts in scripts.items():
        for text in texts:
            yield language, text, next(voices) if language == "en" else "espeak"
            if name == "calibration" and language != "en":
                yield language, text, next(voices)


def write_opus(path: Path, samples: np.ndarray) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libopus", rate=RATE, layout="mono")
        stream.cctx.bit_rate = 24_000
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate = RATE
        container.mux(stream.encode(frame) + stream.encode())


def main(*names: str) -> None:
    sets = tomllib.loads((ROOT / "scripts/sentences.toml").read_text("utf-8"))
    rng = np.random.default_rng(0)
    for name in names:
        folder = ROOT / "src/asrport/speech/data" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        rows = []
        for index, (language, text, voice) in enumerate(takes(name, sets[name])):
            if name == "calibration":
                samples = roughen(speak(text, language, voice, rng.uniform(0.85, 1.18)), rng)
            else:
                samples = np.pad(speak(text, language, voice), RATE // 5)
                samples += rng.normal(0, 1e-3, len(samples))
            file = f"{language}-{index:03}-{voice}.opus"
            write_opus(folder / file, samples * 0.7 / np.abs(samples).max())
            rows.append({"audio_filepath": file, "text": text, "lang": language})
        if name == "calibration":  # q8 uses only the first minutes, which must be a fair mix
            rows.sort(key=lambda row: zlib.crc32(row["audio_filepath"].encode()))
        lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in rows]
        (folder / "manifest.jsonl").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
