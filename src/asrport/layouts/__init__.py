"""Names, axis orders, metadata and sidecars that each runtime expects of the same graphs."""

# Each names a module here that has a `LAYOUT`. Apart from them, so that `--help` imports none.
LAYOUT_NAMES = ("native", "onnx-asr", "sherpa-onnx", "transformers-js")
