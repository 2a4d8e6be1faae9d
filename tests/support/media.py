"""Writes media files."""

import warnings

import av
import soxr

CODECS = {
    "flac": "flac",
    "m4a": "aac",
    "mp2": "mp2",
    "mp3": "libmp3lame",
    "ogg": "vorbis",
    "opus": "libopus",
    "wav": "pcm_s16le",
    "webm": "libopus",
}


def encoded(path, samples, rate=16000, codec="libmp3lame", container=None, **options):
    """Writes samples that are at 16 kHz. `container` has options for the file's format."""
    frame = av.AudioFrame.from_ndarray(soxr.resample(samples, 16000, rate)[None], "fltp", "mono")
    frame.sample_rate, frame.pts = rate, 0
    layout = "stereo" if codec == "vorbis" else "mono"  # all that FFmpeg's own encoder has
    with (
        warnings.catch_warnings(action="ignore"),  # of options that only some formats have
        av.open(path, "w", container_options=container) as file,
    ):
        stream = file.add_stream(
            codec, rate=rate, layout=layout, options=options | {"strict": "-2"}
        )
        file.mux(stream.encode(frame) + stream.encode())
    return path
