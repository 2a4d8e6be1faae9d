"""Compares a bundle's files with a repository's, and works out what a push must change."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils.sha import git_hash

from asrport.artifacts.pages import CARD
from asrport.contract.manifest import FileRecord
from asrport.contract.versions import MANIFEST_NAME
from asrport.support.digests import bytes_sha256

_SHA256_DIGITS = 64


@dataclass(frozen=True)
class Upload:
    """A file to publish: its entry in the manifest, and where its content is."""

    record: FileRecord
    file: Path

    def matches(self, remote: RepoFile | None) -> bool:
        """Whether the Hub has this content, by whichever hash it reports."""
        if remote is None or remote.size != self.record.bytes:
            return False
        if remote.lfs and remote.lfs.sha256:
            return remote.lfs.sha256 == self.record.sha256
        if remote.xet_hash:
            import hf_xet  # the Hub's client installs it only where it has a build

            return bool(hf_xet.hash_files([str(self.file)])[0].hash == remote.xet_hash)
        is_sha256 = len(remote.blob_id) == _SHA256_DIGITS
        return remote.blob_id == git_hash(self.file.read_bytes(), "sha256" if is_sha256 else "sha1")


@dataclass(frozen=True)
class Difference:
    """What a push sends and removes. `foreign` are the files among those that are not ours."""

    changed: list[Upload]
    removed: list[str]
    foreign: list[str]


def remote_files(api: HfApi, repo: str, revision: str | None) -> dict[str, RepoFile]:
    """A repository's files at one revision, by path."""
    entries = api.list_repo_tree(repo, recursive=True, revision=revision)
    return {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}


def _download(api: HfApi, repo: str, revision: str | None, path: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        found = api.hf_hub_download(repo, path, revision=revision, cache_dir=scratch)
        return Path(found).read_bytes()


def _pushed_before(content: bytes) -> dict[str, str]:
    """The SHA256 of each file that a manifest of ours lists; nothing for another tool's."""
    try:
        manifest = json.loads(content)
        if "manifest_version" in manifest and "asrport" in manifest["libraries"]:
            listed = {str(file["path"]): str(file["sha256"]) for file in manifest["files"]}
            return listed | {MANIFEST_NAME: bytes_sha256(content)}
    except ValueError, KeyError, TypeError:
        pass
    return {}


def _is_blank_card(content: bytes) -> bool:
    """A repository made on the website starts with a card that holds at most a licence."""
    lines = content.decode(errors="replace").splitlines()
    return all(line.strip() in ("", "---") or line.startswith("license:") for line in lines)


def difference(api: HfApi, repo: str, revision: str | None, uploads: list[Upload]) -> Difference:
    """What turns the repository at `revision` into one that holds these files."""
    remote, ours = remote_files(api, repo, revision), {}
    if MANIFEST_NAME in remote:
        ours = _pushed_before(_download(api, repo, revision, MANIFEST_NAME))
    changed = [upload for upload in uploads if not upload.matches(remote.get(upload.record.path))]
    replaced = {upload.record.path for upload in changed} & remote.keys()
    foreign = replaced - ours.keys() - {CARD}
    if CARD in replaced:  # it may have been edited on the Hub since we wrote it
        card = _download(api, repo, revision, CARD)
        if bytes_sha256(card) != ours.get(CARD) and not _is_blank_card(card):
            foreign.add(CARD)
    removed = (ours.keys() & remote.keys()) - {upload.record.path for upload in uploads}
    return Difference(changed, sorted(removed), sorted(foreign))
