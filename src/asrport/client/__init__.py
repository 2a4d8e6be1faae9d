"""Runs a bundle with NumPy and onnxruntime. These modules are also a bundle's own client."""
