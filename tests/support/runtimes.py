"""onnx-asr and sherpa-onnx on a folder in their layout, each as a function of 16 kHz samples."""

import numpy as np
import onnx_asr
import sherpa_onnx


def in_onnx_asr(folder, kind, quantization=None):
    model = onnx_asr.load_model(f"nemo-conformer-{kind}", folder, quantization=quantization)
    return model.with_timestamps().recognize


def _sherpa_files(folder, kind, quantization):
    names = ["model"] if kind == "ctc" else ["encoder", "decoder", "joiner"]
    graphs = {
        name: f"{folder}/{name}{f'.{quantization}' if quantization else ''}.onnx" for name in names
    }
    return graphs | {"tokens": f"{folder}/tokens.txt"}


def in_sherpa(folder, kind, quantization=None, **options):
    kinds, files = sherpa_onnx.OfflineRecognizer, _sherpa_files(folder, kind, quantization)
    if kind == "ctc":
        recognizer = kinds.from_nemo_ctc(**files, **options)
    else:
        recognizer = kinds.from_transducer(**files, model_type="nemo_transducer", **options)

    def recognize(samples):
        stream = recognizer.create_stream()
        stream.accept_waveform(16000, samples)
        recognizer.decode_stream(stream)
        return stream.result

    return recognize


def in_sherpa_online(folder, kind, quantization=None):
    kinds = sherpa_onnx.OnlineRecognizer
    load = kinds.from_nemo_ctc if kind == "ctc" else kinds.from_transducer
    recognizer = load(**_sherpa_files(folder, kind, quantization))

    def recognize(samples, language=None):
        stream = recognizer.create_stream()
        if language:
            stream.set_option("language", language)
        # It runs whole windows only, so silence follows.
        for piece in np.array_split(np.pad(samples, (0, 32000)), 20):
            stream.accept_waveform(16000, piece)
            while recognizer.is_ready(stream):
                recognizer.decode_stream(stream)
        return recognizer.get_result_all(stream)

    return recognize
