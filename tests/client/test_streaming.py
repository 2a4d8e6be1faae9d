"""Streaming graphs against NeMo's own cache-aware streaming."""

import numpy as np
import pytest
import torch
from nemo.collections.asr.models import ASRModel
from nemo.collections.asr.parts.utils.streaming_utils import CacheAwareStreamingAudioBuffer
from support import models

import asrport
from asrport.client.graphs import ChunkEncoder
from asrport.speech.sets import built_in


@pytest.fixture(scope="module", params=[("ctc", (70, 13)), ("transducer", (70, 0))], ids=str)
def streamer(request, once, streaming_nemo, export):
    head, context = request.param
    options = {"head": head, "context": context, "streaming": True, "variants": "all"}
    folder = once(f"stream-{head}", lambda out: export(streaming_nemo, out, **options))
    model = ASRModel.restore_from(streaming_nemo).eval()
    model.encoder.set_default_att_context_size(list(context))
    return asrport.Recognizer(folder, "fp32"), model


def nemo_head(model, kind, frames):
    if kind == "ctc":
        return model.ctc_decoder(encoder_output=frames)[0].numpy()
    return model.joint.project_encoder(frames[0].T).numpy()


@torch.no_grad()
def test_chunks_match_nemos_cache_aware_streaming(streamer):
    recognizer, model = streamer
    spec = recognizer.interface.streaming
    assert spec.shift_frames == model.encoder.streaming_cfg.shift_size[1]
    features = models.random_features([200 * spec.shift_frames - 7], 80)[0][0]
    buffer = CacheAwareStreamingAudioBuffer(model)
    buffer.append_processed_signal(torch.from_numpy(features).T[None])
    encoder, caches, fed = (
        ChunkEncoder(recognizer.engine),
        model.encoder.get_initial_cache_state(),
        0,
    )
    shapes = [cache.shape for cache in encoder.caches.values()]
    for step, (chunk, length) in enumerate(buffer):
        frames, _, *caches = model.encoder.cache_aware_stream_step(
            chunk, length, *caches, keep_all_outputs=False, drop_extra_pre_encoded=2 if step else 0
        )
        upto = (step + 1) * spec.shift_frames - 7
        found, fed = encoder.feed(features[fed:upto]), upto
        np.testing.assert_allclose(
            found, nemo_head(model, recognizer.engine.head.spec.kind, frames), atol=1e-4
        )
        assert [cache.shape for cache in encoder.caches.values()] == shapes
    assert step == 199


@torch.no_grad()
def test_a_stream_that_ends_anywhere_loses_no_frame(streamer):
    recognizer, model = streamer
    features = models.random_features([300], 80)[0][0]
    for length in range(110, 111 + recognizer.interface.streaming.shift_frames):
        signal = torch.from_numpy(features[:length]).T[None]
        frames, _ = model.encoder(audio_signal=signal, length=torch.tensor([length]))
        found = ChunkEncoder(recognizer.engine).feed(features[:length], last=True)
        expected = nemo_head(model, recognizer.engine.head.spec.kind, frames)
        # With one-frame chunks, NeMo's streaming itself starts a little off its whole-clip result.
        tolerance = 0.05 if recognizer.interface.streaming.chunk_frames == 1 else 1e-4
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("piece", [97, 4000])
def test_a_stream_gives_the_same_words_however_it_is_fed(streamer, piece):
    recognizer, samples = streamer[0], built_in("validation").clips[20].read(16000)[:200_000]
    stream = recognizer.stream()
    early = [
        w for at in range(0, len(samples), piece) for w in stream.feed(samples[at : at + piece])
    ]
    whole = recognizer.speller.text(
        recognizer.engine.recognize(*recognizer.front_end(samples))[1].emissions
    )
    assert early
    assert " ".join(word.text for word in early + stream.finish()) == whole
    assert recognizer.transcribe(samples).text == whole
