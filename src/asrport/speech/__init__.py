"""Clips for validation and calibration: the built-in synthetic ones, or a user's."""
