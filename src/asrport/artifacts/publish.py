"""Pushes a bundle to the Hub in one commit, and checks what arrived."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelCard, errors
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils.sha import git_hash

from asrport.artifacts.integrity import file_faults, require_intact
from asrport.artifacts.manifest import file_records, read_manifest
from asrport.artifacts.pages import CARD
from asrport.contract.graph import MANIFEST_NAME
from asrport.contract.manifest import FileRecord, Manifest
from asrport.errors import BundleError, HubError, OptionError
from asrport.hub import hub_errors, is_repo_id, with_retries
from asrport.progress import SILENT, Progress


@dataclass(frozen=True)
class Push:
    """What a push did, or in a dry run would do to an empty repository. Sizes are in bytes."""

    url: str | None
    uploaded: dict[str, int]
    removed: list[str]
    private: bool


def _check_name(repo: str) -> None:
    if not is_repo_id(repo):
        raise OptionError(
            f"{repo!r} is not a repository name. Use OWNER/NAME, in letters, digits, -, _ and ."
        )


def check_destination(repo: str, create_pr: bool = False) -> None:
    """Fails now on what would make a push fail after a long export."""
    _check_name(repo)
    with hub_errors(f"push to {repo}"):
        account = with_retries(HfApi().whoami)
    if account.get("auth", {}).get("accessToken", {}).get("role") == "read":
        raise HubError(
            f"Cannot push to {repo}: your token is read-only. Log in with one that writes."
        )
    owners = [account["name"], *(group["name"] for group in account.get("orgs", []))]
    if not create_pr and repo.partition("/")[0].lower() not in map(str.lower, owners):
        raise HubError(
            f"Cannot push to {repo}: you are logged in as {owners[0]}, and can write under "
            f"{', '.join(owners)}. For someone else's repository, use --create-pr."
        )


def _check_publishable(folder: Path, manifest: Manifest, force: bool) -> None:
    require_intact(folder, file_faults(folder, manifest.files))
    if manifest.status != "passed" and not force:
        state = "failed a gate" if manifest.status == "failed" else "was never validated"
        raise BundleError(
            f"{folder} {state}. Run `asrport validate` on it, or pass --force to publish it "
            "with that warning on its card."
        )


def _is_same(folder: Path, record: FileRecord, remote: RepoFile | None) -> bool:
    if remote is None or remote.size != record.bytes:
        return False
    if remote.lfs:
        return remote.lfs.sha256 == record.sha256
    return remote.blob_id == git_hash((folder / record.path).read_bytes())


def _remote_files(api: HfApi, repo: str, revision: str | None) -> dict[str, RepoFile]:
    entries = api.list_repo_tree(repo, recursive=True, revision=revision)
    return {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}


def _previously_ours(api: HfApi, repo: str, revision: str | None) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        path = api.hf_hub_download(repo, MANIFEST_NAME, revision=revision, cache_dir=scratch)
        try:
            previous = json.loads(Path(path).read_bytes())
            return (
                [str(f["path"]) for f in previous["files"]] if previous["manifest_version"] else []
            )
        except (ValueError, KeyError, TypeError):
            return []  # another tool's manifest: its files are not ours to remove


def _commit(
    api: HfApi, folder: Path, records: list[FileRecord], repo: str, create_pr: bool
) -> tuple[str, str | None, dict[str, int], list[str]]:
    """Starts from what the Hub has now, so running it again finishes an interrupted push."""
    parent = api.model_info(repo).sha
    remote, paths = _remote_files(api, repo, parent), {record.path for record in records}
    previous = _previously_ours(api, repo, parent) if MANIFEST_NAME in remote else []
    removed = sorted(path for path in set(previous) - paths if path in remote)
    changed = {r.path: r.bytes for r in records if not _is_same(folder, r, remote.get(r.path))}
    if not changed and not removed:
        return f"{api.endpoint}/{repo}", parent, {}, []
    # A card is the exception: a repository made on the website starts with an empty one.
    theirs = sorted(changed.keys() & remote.keys() - {*previous, MANIFEST_NAME, CARD})
    if theirs and not create_pr:
        raise HubError(
            f"{repo} has its own {', '.join(theirs)}, which this push would replace. "
            "Choose another repository, or pass --create-pr."
        )
    additions = [CommitOperationAdd(path, folder / path) for path in changed]
    # The repository's own .gitignore could otherwise drop files that the manifest lists.
    api.preupload_lfs_files(
        repo, additions, create_pr=create_pr, free_memory=False, gitignore_content=""
    )
    commit = api.create_commit(
        repo,
        [*additions, *(CommitOperationDelete(path, is_folder=False) for path in removed)],
        commit_message="Upload the ONNX bundle",
        create_pr=create_pr,
        parent_commit=parent,
    )
    return commit.pr_url or commit.commit_url, commit.oid, changed, removed


def _check_card(folder: Path) -> None:
    """The commit would check it too, but only after the large files are uploaded."""
    card = ModelCard.load(folder / CARD)
    try:
        card.validate()
    except ValueError as error:
        cause = " ".join(str(error).split())
        raise HubError(
            f"The Hub refuses the card: {cause}\nCorrect the recipe's license or languages."
        ) from None


def _prepare_repo(api: HfApi, repo: str, private: bool, create_pr: bool) -> bool:
    """Returns whether the repository is private."""
    try:
        is_private = bool(api.model_info(repo).private)
    except errors.RepositoryNotFoundError:
        if create_pr:
            raise
        api.create_repo(repo, private=private, exist_ok=True)
        is_private = bool(api.model_info(repo).private)
    if private and not is_private:
        raise HubError(
            f"{repo} is public, and this push is to be private (by --private, or because the "
            "source is private or gated). Choose another repository, or pass --public."
        )
    return is_private


def push_bundle(
    bundle: str | Path,
    repo: str,
    *,
    private: bool | None = None,
    create_pr: bool = False,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress = SILENT,
) -> Push:
    """Uploads the manifest's files. By default a private or gated source stays private."""
    _check_name(repo)
    folder = Path(bundle).expanduser()
    manifest = read_manifest(folder)
    with progress.step("Checking the files"):
        _check_publishable(folder, manifest, force)
    records = [*manifest.files, *file_records(folder, [MANIFEST_NAME])]
    wanted_private = manifest.source.restricted if private is None else private
    if dry_run:
        return Push(None, {record.path: record.bytes for record in records}, [], wanted_private)
    check_destination(repo, create_pr)
    api = HfApi()
    with hub_errors(f"push to {repo}"), progress.step(f"Uploading to {repo}"):
        with_retries(lambda: _check_card(folder))
        is_private = with_retries(lambda: _prepare_repo(api, repo, wanted_private, create_pr))
        url, commit, changed, removed = with_retries(
            lambda: _commit(api, folder, records, repo, create_pr)
        )
        remote = with_retries(lambda: _remote_files(api, repo, commit))
    if wrong := [r.path for r in records if not _is_same(folder, r, remote.get(r.path))]:
        raise HubError(
            f"After the push, {repo} has the wrong hash for {', '.join(wrong)}. Push again."
        )
    return Push(url, changed, removed, is_private)
