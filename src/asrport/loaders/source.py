"""A source's files, local or on the Hub. Each is fetched when it is first needed."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import yaml
from huggingface_hub import metadata_load

from asrport.contract.source import Provenance, local_name
from asrport.errors import HubError, SourceError
from asrport.support.digests import file_sha256, start_sha256
from asrport.support.hub import hub_errors, is_repo_id, list_repo, with_retries

_LICENSE_TERMS = ("license_name", "license_link")


def _stamp(path: Path) -> object:
    """Differs after any write or swap, even one that was undone: no program can set a ctime."""
    try:
        found = (path.stat(), path.lstat())
    except OSError:
        return None
    return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in found]


@dataclass
class Source:
    """A folder, a lone file or a Hub repository. `names` are the files that it has."""

    name: str
    names: list[str]
    folder: Path | None = None
    repo: str | None = None
    revision: str | None = None
    restricted: bool = False
    # Whether a file is hashed beside other work as soon as it is used, or only when asked for.
    hashes_early: bool = True
    hashing: dict[str, Callable[[], str]] = field(default_factory=dict)
    # How each local file that is in use stood at first. The Hub's cache never changes a file.
    stamps: dict[Path, object] = field(default_factory=dict)

    def locate(self, name: str) -> Path:
        """The path of a file, which is downloaded if need be."""
        if name not in self.names:
            raise SourceError(f"{self.name} has no {name}.")
        if self.folder:
            return self.folder / name
        repo, revision = str(self.repo), self.revision
        with hub_errors(f"download {name} from {repo}"):
            return Path(
                with_retries(lambda: huggingface_hub.hf_hub_download(repo, name, revision=revision))
            )

    def use(self, name: str) -> Path:
        """Like `locate`, for a file that shapes the export: its hash goes on record."""
        path = self.locate(name)
        if name not in self.hashing:
            if self.folder:
                self.stamps[path] = _stamp(path)
            self.hashing[name] = (
                start_sha256(path).result if self.hashes_early else partial(file_sha256, path)
            )
        return path

    def read_json(self, name: str) -> dict[str, Any]:
        """Uses a file that holds a JSON object."""
        try:
            return dict(json.loads(self.use(name).read_bytes()))
        except (ValueError, TypeError) as error:
            raise SourceError(f"{name} in {self.name} is not a JSON object: {error}") from None

    def borrow(self, other: Source) -> Source:
        """`other`, such that the files used from it go on this source's record."""
        return replace(other, hashing=self.hashing, stamps=self.stamps)

    def check_unchanged(self) -> None:
        """Raises SourceError if a file in use was written or replaced since it was first used."""
        for path, stamp in self.stamps.items():
            if _stamp(path) != stamp:
                raise SourceError(
                    f"{path.name} changed while it was being read. If training is still writing "
                    "it, export a copy."
                )

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA256 of each file that has been used."""
        return {name: sha256() for name, sha256 in sorted(self.hashing.items())}

    def notice(self) -> str:
        """The source's own NOTICE file, if it has one."""
        if "NOTICE" not in self.names:
            return ""
        return self.locate("NOTICE").read_text("utf-8-sig", errors="replace")

    def provenance(self, source_format: str) -> Provenance:
        """What a bundle records of this source, with its card's licence and languages."""
        try:
            card = metadata_load(self.locate("README.md")) if "README.md" in self.names else None
        except ValueError, yaml.YAMLError:
            card = None  # a card is optional, so one that does not parse says nothing
        licenses, languages = (_strings((card or {}).get(key)) for key in ("license", "language"))
        return Provenance(
            source_format,
            self.name,
            self.repo,
            self.revision,
            self.hashes,
            self.restricted,
            licenses[0] if licenses else None,
            languages,
            {key: text for key in _LICENSE_TERMS for text in _strings((card or {}).get(key))},
        )


def _strings(value: object) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    return tuple(item for item in values if isinstance(item, str))


def _list(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if path.is_file())


def open_source(location: str, revision: str | None = None) -> Source:
    """Finds a source on disk or, failing that, on the Hub."""
    path = Path(location).expanduser()
    if path.exists():
        if revision:
            raise SourceError(f"--rev is for Hub repositories, and {location} is a local path.")
        path = path.absolute()
        if path.is_dir():
            return Source(local_name(path), _list(path), path.resolve())
        if path.suffix in (".safetensors", ".json", ".bark"):
            raise SourceError(f"{location} is one file of a model. Give the folder that holds it.")
        return Source(path.name, [path.name], path.parent.resolve())
    if not is_repo_id(location) or location.lower().endswith((".nemo", ".ckpt")):
        raise SourceError(
            f"{location} is not a file, a folder, a Hub id (OWNER/NAME) or one of the recipes "
            "that `asrport recipes` lists. If a recipe names it, pass its path as --source."
        )
    try:
        return open_repo(location, revision)
    except HubError as error:
        if path.parent.is_dir():  # models/typo has the form of a Hub id
            raise SourceError(f"There is nothing at {location} on disk. {error}") from None
        raise


def open_repo(repo: str, revision: str | None) -> Source:
    """A Hub repository at one commit."""
    with hub_errors(f"read {repo}{f' at {revision}' if revision else ''} from the Hub"):
        listing = list_repo(repo, revision)
    return Source(repo, list(listing.sizes), None, repo, listing.commit, listing.restricted)
