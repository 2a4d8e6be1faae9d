"""Reads a `.nemo` tar, or its unpacked folder, without NeMo and without trusting it."""

import pickle
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any

import yaml

from asrport.errors import SourceError
from asrport.loaders.nemo.package import Package
from asrport.loaders.source import Source

if TYPE_CHECKING:
    import torch

CONFIG, WEIGHTS = "model_config.yaml", "model_weights.ckpt"
MAX_MEMBERS = 1_000
MAX_WEIGHT_BYTES = 20 * 10**9
MAX_OTHER_BYTES = 256 * 10**6
MAX_CONFIG_BYTES = 8 * 10**6


class Archive(Package):
    """A `.nemo`. `file` names the tar in the source; None if the source is its unpacked folder."""

    def __init__(self, source: Source, file: str | None) -> None:
        self.source, self.file, self.label = source, file, file or source.name
        self.members: dict[str, bytes] = {}
        if file:
            for name, content in self._walk():
                if not name.endswith(WEIGHTS):
                    with self._reading():
                        self.members[name] = content.read()
        self.names = list(self.members) if file else source.names

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (tarfile.TarError, EOFError, zlib.error) as error:
            cause = str(error).splitlines()[0].rstrip(":")
            raise SourceError(
                f"{self.label} is truncated, or is not a .nemo archive ({cause}). "
                "Download or save it again."
            ) from None

    def _walk(self) -> Iterator[tuple[str, IO[bytes]]]:
        other_bytes = 0
        with self._reading(), tarfile.open(self.source.use(str(self.file))) as tar:
            for count, member in enumerate(tar):
                path = PurePosixPath(member.name)
                if path.is_absolute() or ".." in path.parts or member.issym() or member.islnk():
                    raise SourceError(f"{self.label} has a link or an outside path: {member.name}")
                # Canary v2 carries a second model's weights, which are never read.
                other_bytes += 0 if path.name.endswith(WEIGHTS) else member.size
                if (
                    count >= MAX_MEMBERS
                    or other_bytes > MAX_OTHER_BYTES
                    or member.size > MAX_WEIGHT_BYTES
                ):
                    raise SourceError(
                        f"{self.label} is past the limits at {member.name}: {MAX_MEMBERS} members, "
                        f"{MAX_WEIGHT_BYTES // 10**9} GB of weights, "
                        f"{MAX_OTHER_BYTES // 10**6} MB of other files."
                    )
                if member.isfile() and (content := tar.extractfile(member)):
                    yield path.name, content

    def _read(self, name: str) -> bytes:
        if name not in self.names:
            raise SourceError(f"{self.label} has no {name}, so it is not a whole NeMo ASR model.")
        return self.members[name] if self.file else self.source.use(name).read_bytes()

    def config(self) -> dict[str, Any]:
        if len(text := self._read(CONFIG)) > MAX_CONFIG_BYTES:
            raise SourceError(f"{CONFIG} is over the limit of {MAX_CONFIG_BYTES // 10**6} MB.")
        try:
            config = yaml.load(text, yaml.CSafeLoader)
        except yaml.YAMLError as error:
            raise SourceError(f"{CONFIG} in {self.label} is not plain YAML: {error}") from None
        if not isinstance(config, dict):
            raise SourceError(f"{CONFIG} in {self.label} holds no settings.")
        return config

    def tokenizer(self, section: dict[str, Any]) -> bytes:
        # Newer archives say `nemo:<hash>_tokenizer.model`; older ones keep the trainer's path.
        name = re.split(r"[:/\\]", str(section.get("model_path") or "tokenizer.model"))[-1]
        prefixed = (member for member in self.names if member.endswith(f"_{name}"))
        return self._read(name if name in self.names else max(prefixed, default=name))

    @contextmanager
    def _weights_file(self) -> Iterator[IO[bytes]]:
        if not self.file:
            with self.source.use(WEIGHTS).open("rb") as file:
                yield file
            return
        for name, content in self._walk():
            if name == WEIGHTS:
                with self._reading():
                    yield content
                return
        raise SourceError(f"{self.label} has no {WEIGHTS}.")

    def tensor_names(self) -> Collection[str]:
        with self._weights_file() as file:
            return _plain_tensors(file, "meta", mmap=False).keys()

    def weights(self, scratch: Path) -> dict[str, torch.Tensor]:
        path = scratch / WEIGHTS
        with self._weights_file() as file, path.open("wb") as copy:
            shutil.copyfileobj(file, copy, 1 << 22)
        return _plain_tensors(path, "cpu", mmap=zipfile.is_zipfile(path))


def _plain_tensors(file: Path | IO[bytes], device: str, mmap: bool) -> dict[str, torch.Tensor]:
    import torch

    try:
        state = torch.load(file, device, weights_only=True, mmap=mmap)
    except pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError:
        state = None
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise SourceError(f"{WEIGHTS} is truncated, or holds something other than plain tensors.")
    return state
