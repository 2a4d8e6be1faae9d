"""The optional parts of an install."""

from importlib.util import find_spec

from asrport.errors import ExtraError

# A module or two that each extra brings.
_MODULES = {"export": ("torch", "transformers", "onnxscript"), "nemo": ("nemo",)}


def has_extra(extra: str) -> bool:
    """Whether an extra is installed. Nothing is imported, so the answer comes at once."""
    return all(map(find_spec, _MODULES[extra]))


def require_extra(extra: str, purpose: str) -> None:
    """Raises ExtraError, with the command that installs it, if an extra is missing."""
    if not has_extra(extra):
        raise ExtraError(
            f"{purpose} needs the `{extra}` extra, which is not installed. In asrport's folder, "
            f"run: uv pip install '.[{extra}]'"
        )
