"""Hashes of the code that a cached step runs, and of the libraries which that code imports.

A module counts by its syntax tree without docstrings, so comments and layout do not matter.
"""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from asrport.support.digests import value_sha256

PACKAGE_FOLDER = Path(__file__).parents[1]
# The libraries whose version can change a result: their distributions, by the names imported.
_LIBRARIES = {
    "av": "av",
    "constriction": "constriction",
    "nemo": "nemo_toolkit",
    "numpy": "numpy",
    "onnx": "onnx",
    "onnx_ir": "onnx-ir",
    "onnxconverter_common": "onnxconverter-common",
    "onnxruntime": "onnxruntime",
    "onnxscript": "onnxscript",
    "scipy": "scipy",
    "soundfile": "soundfile",
    "soxr": "soxr",
    "torch": "torch",
    "transformers": "transformers",
}
# These shape no result, so a new message or progress bar keeps the cache.
_INERT = ("asrport.errors", "asrport.support.progress", "asrport.support.hub")


@dataclass(frozen=True)
class _Module:
    sha256: str
    imports: frozenset[str]


@cache
def library_versions() -> dict[str, str]:
    """The installed version of asrport, and of each library that shapes its results."""
    names = ["asrport", *_LIBRARIES.values()]
    return {name: found.version for name in names for found in metadata.distributions(name=name)}


@cache
def _read_module(path: Path) -> _Module:
    tree, imports = ast.parse(path.read_bytes()), set[str]()
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                imports |= {alias.name for alias in node.names}
            case ast.ImportFrom(module=str(module)):
                imports |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
            case ast.Module() | ast.ClassDef() | ast.FunctionDef() if ast.get_docstring(node):
                del node.body[0]
    return _Module(value_sha256(ast.dump(tree)), frozenset(imports))


def code_sha256(modules: Iterable[str]) -> str:
    """Changes when these modules of ours do, or any module or library that they import."""
    found: dict[str, str | None] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        package, *inner = name.split(".")
        path = PACKAGE_FOLDER.joinpath(*inner).with_suffix(".py")
        if package in _LIBRARIES:
            found[package] = library_versions().get(_LIBRARIES[package])
        elif package == "asrport" and name not in (*found, *_INERT) and path.is_file():
            module = _read_module(path)
            found[name] = module.sha256
            pending += module.imports
    return value_sha256(found)
