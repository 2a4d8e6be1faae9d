"""Reads the Lightning `.ckpt` that NeMo's training leaves, which has no tokenizer of its own.

Its config is pickled OmegaConf objects, beside the state of optimizers and callbacks. None of
their classes is imported: each is unpickled as an inert holder of its fields.
"""

import pickle
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrport.errors import SourceError
from asrport.loaders.nemo.archive import Archive
from asrport.loaders.nemo.package import Package
from asrport.loaders.source import Source, open_source

if TYPE_CHECKING:
    import torch

SUFFIX = ".ckpt"


class _Inert:
    """Stands for any class or function that the pickle names."""

    def __init__(self, *arguments: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


def _plain(node: Any) -> Any:
    """An OmegaConf container keeps its children in `_content`, and a leaf its value in `_val`."""
    if isinstance(node, _Inert):
        fields = getattr(node, "state", None)
        return (
            _plain(fields.get("_content", fields.get("_val"))) if isinstance(fields, dict) else None
        )
    if isinstance(node, dict):
        return {key: _plain(child) for key, child in node.items()}
    return [_plain(child) for child in node] if isinstance(node, list | tuple) else node


def _load(path: Path, label: str) -> dict[str, Any]:
    import torch

    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins: list[Any] = [
            (dict if name == "builtins.dict" else type("Inert", (_Inert,), {}), name)
            for name in named
            if name != "collections.defaultdict"
        ]
        with torch.serialization.safe_globals([*stand_ins, defaultdict]):
            return dict(torch.load(path, "cpu", weights_only=True, mmap=True))
    except pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, TypeError:
        raise SourceError(
            f"{label} is truncated, or is not a Lightning checkpoint that can be read without "
            "running its code. Load it in NeMo, and export the .nemo file that save_to() writes."
        ) from None


class LightningCheckpoint(Package):
    """`tokenizer_path` is a SentencePiece model, its folder, or a `.nemo` with the same one."""

    def __init__(
        self, source: Source, file: str, tokenizer_path: str | None, scratch: Path
    ) -> None:
        self.source, self.label, self.tokenizer_path = source, file, tokenizer_path
        # Mapped from a copy, since training may overwrite the original at any moment.
        copy = Path(tempfile.mkdtemp(dir=scratch), file).with_name("copy.ckpt")
        saved = _load(Path(shutil.copyfile(source.use(file), copy)), file)
        self.state, self.settings = saved.get("state_dict"), saved.get("hyper_parameters")
        if not isinstance(self.state, dict) or not self.config():
            raise SourceError(
                f"{file} holds weights without the model's config. Give the .nemo file, or the "
                "folder that has model_config.yaml beside it."
            )

    def config(self) -> dict[str, Any]:
        try:
            settings = _plain(self.settings)
        except RecursionError:
            raise SourceError(f"The config in {self.label} nests without end.") from None
        config = settings.get("cfg", settings) if isinstance(settings, dict) else None
        return config if isinstance(config, dict) else {}

    def tokenizer(self, section: dict[str, Any]) -> bytes:
        if self.tokenizer_path is None:
            raise SourceError(
                f"{self.label} is a Lightning training checkpoint, which does not hold its "
                "tokenizer. Pass --tokenizer with the tokenizer.model that it was trained with, or "
                "with the .nemo file that it was fine-tuned from."
            )
        path = Path(self.tokenizer_path).expanduser()
        path = path / "tokenizer.model" if path.is_dir() else path
        if not path.is_file():
            raise SourceError(f"There is no tokenizer at {path}.")
        lender = self.source.borrow(open_source(str(path)))
        if path.suffix.lower() != ".nemo":
            return lender.use(path.name).read_bytes()
        archive = Archive(lender, path.name)
        try:
            return archive.tokenizer(section)
        except SourceError:  # the files in an archive are renamed each time that it is saved
            return archive.tokenizer(archive.config().get("tokenizer") or {})

    def tensor_names(self) -> Collection[str]:
        return self.weights(Path()).keys()

    def weights(self, scratch: Path) -> dict[str, torch.Tensor]:
        import torch

        return {name: t for name, t in (self.state or {}).items() if torch.is_tensor(t)}
