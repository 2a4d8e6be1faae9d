"""Traces a checkpoint, calibrates it, and writes the graphs of each variant."""
