"""Fetches sources and reads them into a `Checkpoint`."""
