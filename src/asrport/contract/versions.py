"""The manifest's versions, and the steps that bring an earlier one up to date in memory.

A step states its own constants: they describe what that version meant, whatever has changed since.
"""

from collections.abc import Callable
from typing import Any

MANIFEST_NAME = "export_manifest.json"
# Raised only when an older reader would get a bundle wrong. New keys alone do not raise it.
MANIFEST_VERSION = 2

# By variant: its description, what it is for, and its default gates on drift and SNR.
_VERSION_1_VARIANTS = {
    "fp32": ("float32", "any runtime, and the exact result", 0.0, 80.0),
    "fp16": ("float16", "GPUs, and WebGPU with shader-f16", 0.01, 30.0),
    "q8": ("8-bit weights and activations", "CPUs and wasm", 0.025, 15.0),
    "q4f16": ("4-bit weights, float16", "the smallest download, on GPUs with fp16", 0.03, 6.0),
    "q4": ("4-bit weights, float32", "WebGPU without shader-f16", 0.03, 6.0),
}


def _from_version_1(manifest: dict[str, Any]) -> None:
    """Version 1 left each variant's description and gates, and the choice of one, to its reader."""
    report, gates = manifest["validation"], manifest["settings"]["gates"]
    for name, variant in manifest["variants"].items():
        variant["description"], variant["advice"], usual_drift, usual_snr = _VERSION_1_VARIANTS[
            name
        ]
        if report:
            drift = gates["max_drift"].get(name, usual_drift)
            snr = gates["min_snr_db"].get(name, usual_snr)
            increase = gates["max_wer_increase"]
            report["variants"][name]["gates"] = {
                "drift": {"limit": drift, "loosened": drift > usual_drift},
                "wer_increase": {"limit": increase, "loosened": increase > 0.02},
                "snr_db": {"limit": snr, "loosened": snr < usual_snr},
            }
    if report:
        limit = gates["max_feature_error"]
        report["feature_gate"] = {"limit": limit, "loosened": limit > 5e-4}
    orders = {
        "cpu": ("q8", "fp32", "q4", "fp16", "q4f16"),
        "gpu": ("fp16", "fp32", "q4f16", "q4", "q8"),
    }
    manifest["interface"]["preference"] = {
        device: [name for name in order if name in manifest["variants"]]
        for device, order in orders.items()
    }


_MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_version_1}


def migrate(manifest: dict[str, Any]) -> None:
    """Gives a parsed manifest the present keys, in place. Its `manifest_version` stays."""
    for version in range(int(manifest["manifest_version"]), MANIFEST_VERSION):
        _MIGRATIONS[version](manifest)
