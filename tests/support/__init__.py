"""Tiny models and a loopback Hub for the tests."""
