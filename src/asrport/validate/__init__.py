"""Compares a bundle's files with the source's own code, and judges the result."""
