"""Export FastConformer speech models to validated ONNX bundles, and run them.

Each name is imported when it is first used, so that transcribing never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from asrport.garbage import collecting_rarely

if TYPE_CHECKING:
    from asrport.artifacts.publish import push_bundle as push_bundle
    from asrport.bench import bench_bundle as bench_bundle
    from asrport.cache import cache_entries as cache_entries
    from asrport.cache import trim_cache as trim_cache
    from asrport.errors import AsrportError as AsrportError
    from asrport.progress import Progress as Progress
    from asrport.recipes.opening import inspect_source as inspect_source
    from asrport.recipes.pipeline import export_model as export_model
    from asrport.recipes.pipeline import validate_bundle as validate_bundle
    from asrport.recipes.resolve import list_recipes as list_recipes
    from asrport.recognizer import Recognizer as Recognizer
    from asrport.subtitles import to_srt as to_srt
    from asrport.subtitles import to_vtt as to_vtt
    from asrport.verify import verify_bundle as verify_bundle

_HOMES = {
    "AsrportError": "errors",
    "Progress": "progress",
    "Recognizer": "recognizer",
    "bench_bundle": "bench",
    "cache_entries": "cache",
    "export_model": "recipes.pipeline",
    "inspect_source": "recipes.opening",
    "list_recipes": "recipes.resolve",
    "push_bundle": "artifacts.publish",
    "to_srt": "subtitles",
    "to_vtt": "subtitles",
    "trim_cache": "cache",
    "validate_bundle": "recipes.pipeline",
    "verify_bundle": "verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'asrport' has no attribute {name!r}")
    with collecting_rarely():
        return getattr(importlib.import_module(f"asrport.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
