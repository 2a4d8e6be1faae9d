"""`fixture/`: one clip with what each stage should make of it. It can be replayed without torch."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from asrport.client.features import FrontEnd
from asrport.client.graphs import Engine
from asrport.client.text import Speller
from asrport.contract.graph import MEL_FILTERS_PATH, WINDOW_PATH, Interface
from asrport.contract.manifest import Manifest
from asrport.contract.report import SOURCE_KEY, ClipResult, Decoding
from asrport.contract.weights import Array
from asrport.speech.clips import Clip
from asrport.speech.sets import fixture_clip
from asrport.validate.metrics import snr_db, word_errors
from asrport.validate.observations import Piece, clip_pieces

NAME, AUDIO, EXPECTED = "fixture", "fixture/audio.flac", "fixture/expected.json"
FEATURES, MASK = "fixture/input_features.npy", "fixture/attention_mask.npy"
ENCODED = "fixture/encoder_outputs.npy"
# Another processor rounds otherwise, so a replay may fall this far short of the export's own run.
REPLAY_SLACK_DB, REPLAY_CEILING_DB, REPLAY_MAX_WER = 10, 60, 0.25


def _save_features(folder: Path, features: Array, valid_frames: int) -> None:
    np.save(folder / FEATURES, np.ascontiguousarray(features[None]))
    np.save(folder / MASK, (np.arange(len(features)) < valid_frames).astype(np.int64)[None])


def _save_expected(folder: Path, interface: Interface, results: Sequence[ClipResult]) -> None:
    fields = set(Decoding.model_fields)
    expected = {
        "clip": NAME,
        "leading_silence_seconds": interface.model.features.leading_silence_seconds,
        "clips": {
            clip.name: {
                "script": clip.script,
                SOURCE_KEY: clip.source.model_dump(),
                **{
                    name: r.model_dump(include=fields | {"snr_db"})
                    for name, r in clip.variants.items()
                },
            }
            for clip in results
        },
    }
    (folder / EXPECTED).write_bytes(json.dumps(expected, ensure_ascii=False).encode())


def start_fixture(folder: Path, interface: Interface, window: Array, mel_filters: Array) -> None:
    """Writes all that needs no reference. Until validation, the features are the client's own."""
    features = interface.model.features
    (folder / AUDIO).parent.mkdir(exist_ok=True)
    np.save(folder / WINDOW_PATH, window)
    np.save(folder / MEL_FILTERS_PATH, mel_filters)
    with (folder / AUDIO).open("wb") as file:
        samples = clip_pieces(fixture_clip(), interface)[0]
        soundfile.write(file, samples, features.sample_rate, "PCM_16", format="FLAC")
    samples = bundle_clip(folder).read(features.sample_rate)
    _save_features(folder, *FrontEnd(features, window, mel_filters)(samples))
    _save_expected(folder, interface, [])


def bundle_clip(folder: Path) -> Clip:
    """The fixture's audio, as a clip."""
    return Clip(NAME, folder / AUDIO, fixture_clip().script, fixture_clip().language)


def finish_fixture(
    folder: Path, interface: Interface, piece: Piece, results: Sequence[ClipResult]
) -> None:
    """Writes the source's features and outputs, and what was heard in each clip."""
    _save_features(folder, piece.features, piece.valid_frames)
    np.save(folder / ENCODED, np.ascontiguousarray(piece.source.encoded[None]))
    _save_expected(folder, interface, results)


def replay(folder: Path, manifest: Manifest, variant: str) -> str | None:
    """Runs a variant on the fixture. Returns what is wrong, if anything is."""
    interface = manifest.interface
    engine = Engine(folder, interface, variant)
    valid_frames = int(np.load(folder / MASK).sum())
    encoded, decoded = engine.recognize(np.load(folder / FEATURES)[0], valid_frames, as_source=True)
    if not np.isfinite(encoded).all():
        return "its output on the fixture is not finite"
    if manifest.validation is None:
        return None
    expected = json.loads((folder / EXPECTED).read_bytes())["clips"][NAME][variant]
    snr = snr_db(np.load(folder / ENCODED)[0], encoded, scores=engine.head.scores_frames)
    if snr < min(expected["snr_db"] - REPLAY_SLACK_DB, REPLAY_CEILING_DB):
        return f"its output on the fixture has an SNR of {snr} dB, not {expected['snr_db']} dB"
    text = Speller(folder, interface).text(decoded.emissions)
    is_steady = (
        manifest.validation.variants[variant].gates["drift"].limit == 0
        or manifest.validation.judged_clips
    )
    if is_steady and word_errors([(expected["text"], text)]).rate > REPLAY_MAX_WER:
        return f"it hears {text!r} in the fixture, not {expected['text']!r}"
    return None
