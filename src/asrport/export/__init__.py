"""The FastConformer written for export, its weights, its calibration and its tracing."""
