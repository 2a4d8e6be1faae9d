"""Reads a `.nemo` tar, or its unpacked folder, without NeMo and without trusting it."""

import pickle
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import torch
import yaml

from asrport.errors import SourceError
from asrport.loaders.source import Source

CONFIG, WEIGHTS = "model_config.yaml", "model_weights.ckpt"
MAX_MEMBERS = 1_000
MAX_WEIGHT_BYTES = 20 * 10**9
MAX_OTHER_BYTES = 256 * 10**6
MAX_CONFIG_BYTES = 8 * 10**6
MAX_CONFIG_NODES = 500_000


class Archive:
    """`file` names the tar in the source; None if the source is the unpacked folder."""

    def __init__(self, source: Source, file: str | None) -> None:
        self.source, self.file, self.label = source, file, file or source.name
        self.members: dict[str, bytes] = {}
        if file:
            for name, content in self._walk():
                if name != WEIGHTS:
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
                other_bytes += 0 if path.name == WEIGHTS else member.size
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

    def read(self, name: str) -> bytes:
        if name not in self.names:
            raise SourceError(f"{self.label} has no {name}, so it is not a whole NeMo ASR model.")
        return self.members[name] if self.file else self.source.use(name).read_bytes()

    def config(self) -> dict[str, Any]:
        if len(text := self.read(CONFIG)) > MAX_CONFIG_BYTES:
            raise SourceError(f"{CONFIG} is over the limit of {MAX_CONFIG_BYTES // 10**6} MB.")
        try:
            config = yaml.load(text, yaml.CSafeLoader)
        except yaml.YAMLError as error:
            raise SourceError(f"{CONFIG} in {self.label} is not plain YAML: {error}") from None
        if not isinstance(config, dict):
            raise SourceError(f"{CONFIG} in {self.label} holds no settings.")
        return config

    def weights_path(self, scratch: Path) -> Path:
        if not self.file:
            return self.source.use(WEIGHTS)
        for name, content in self._walk():
            if name == WEIGHTS:
                with self._reading(), (scratch / WEIGHTS).open("wb") as target:
                    shutil.copyfileobj(content, target, 1 << 22)
                return scratch / WEIGHTS
        raise SourceError(f"{self.label} has no {WEIGHTS}.")


def settings_in(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Every (dotted path, scalar). Bounded, since YAML aliases can nest without end."""
    pending: list[tuple[str, Any]] = [("", config)]
    for _ in range(MAX_CONFIG_NODES):
        if not pending:
            return
        path, node = pending.pop()
        if isinstance(node, dict | list):
            items = node.items() if isinstance(node, dict) else enumerate(node)
            pending += [(f"{path[-200:]}.{key}", child) for key, child in items]
        else:
            yield path[1:], node
    raise SourceError(f"{CONFIG} has over {MAX_CONFIG_NODES} entries.")


def load_weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError):
        state = None
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise SourceError(f"{WEIGHTS} is truncated, or holds something other than plain tensors.")
    return state
