"""Writes, checks and publishes the files of a bundle."""
