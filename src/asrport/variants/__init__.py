"""Derives fp16, 8-bit and 4-bit graphs from a skeleton and measured weights."""
