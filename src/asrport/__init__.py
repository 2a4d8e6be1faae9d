"""Export FastConformer speech models to validated ONNX bundles, and run them.

Each name is imported when it is first used, so that transcribing never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from asrport.support.extras import has_extra, require_extra
from asrport.support.garbage import collecting_rarely

if TYPE_CHECKING:
    from asrport.artifacts.publish import push_bundle as push_bundle
    from asrport.errors import AsrportError as AsrportError
    from asrport.recipes.inspecting import inspect_source as inspect_source
    from asrport.recipes.pipeline import export_model as export_model
    from asrport.recipes.resolve import list_recipes as list_recipes
    from asrport.recipes.revalidating import validate_bundle as validate_bundle
    from asrport.support.cache import cache_entries as cache_entries
    from asrport.support.cache import trim_cache as trim_cache
    from asrport.support.progress import Progress as Progress
    from asrport.use.bench import bench_bundle as bench_bundle
    from asrport.use.demo import demo_server as demo_server
    from asrport.use.evaluate import evaluate_bundles as evaluate_bundles
    from asrport.use.recognizer import Recognizer as Recognizer
    from asrport.use.subtitles import to_srt as to_srt
    from asrport.use.subtitles import to_vtt as to_vtt
    from asrport.use.verify import verify_bundle as verify_bundle

_HOMES = {
    "AsrportError": "errors",
    "Progress": "support.progress",
    "Recognizer": "use.recognizer",
    "bench_bundle": "use.bench",
    "cache_entries": "support.cache",
    "demo_server": "use.demo",
    "evaluate_bundles": "use.evaluate",
    "export_model": "recipes.pipeline",
    "inspect_source": "recipes.inspecting",
    "list_recipes": "recipes.resolve",
    "push_bundle": "artifacts.publish",
    "to_srt": "use.subtitles",
    "to_vtt": "use.subtitles",
    "trim_cache": "support.cache",
    "validate_bundle": "recipes.revalidating",
    "verify_bundle": "use.verify",
}
_NEED_EXPORT_EXTRA = ("export_model", "inspect_source", "validate_bundle")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'asrport' has no attribute {name!r}")
    if name in _NEED_EXPORT_EXTRA and not has_extra("export"):
        # It is the call that fails, so that help() and `import *` still work.
        return lambda *_, **__: require_extra("export", f"asrport.{name}")
    with collecting_rarely():
        return getattr(importlib.import_module(f"asrport.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
