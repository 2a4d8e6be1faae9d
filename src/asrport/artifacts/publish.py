"""Pushes a bundle to the Hub in one commit, and checks what arrived."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelCard, errors

from asrport.artifacts.integrity import file_faults, require_intact
from asrport.artifacts.manifest import file_records, read_manifest
from asrport.artifacts.pages import CARD
from asrport.artifacts.redaction import write_without_clip_text
from asrport.artifacts.remote import Difference, Upload, difference, remote_files
from asrport.contract.manifest import Manifest
from asrport.contract.versions import MANIFEST_NAME
from asrport.errors import BundleError, HubError, OptionError
from asrport.support.hub import hub_errors, is_repo_id, with_retries
from asrport.support.progress import SILENT, Progress

_UNPROVEN = {
    "failed": "failed a gate",
    "inconclusive": "was validated on too little speech",
    "unvalidated": "was never validated",
}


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
        raise BundleError(
            f"{folder} {_UNPROVEN[manifest.status]}. Run `asrport validate` on it, or pass "
            "--force to publish it with that warning on its card."
        )


def _uploads(folder: Path, manifest: Manifest, scratch: Path) -> dict[str, Upload]:
    """The files to send, by path: from `scratch` where it has a public form of one."""
    uploads = {record.path: Upload(record, folder / record.path) for record in manifest.files}
    for path in [*uploads, MANIFEST_NAME]:
        place = scratch if (scratch / path).exists() else folder
        if place is scratch or path == MANIFEST_NAME:
            uploads[path] = Upload(file_records(place, [path])[0], place / path)
    return uploads


@dataclass(frozen=True)
class _Commit:
    url: str
    revision: str | None
    difference: Difference


def _open_pull_request(api: HfApi, repo: str, title: str) -> tuple[str, str | None] | None:
    """The address and revision of a pull request that an earlier try has already opened."""
    for found in api.get_repo_discussions(
        repo, discussion_type="pull_request", discussion_status="open"
    ):
        if found.title == title:
            return found.url, found.git_reference
    return None


def _commit(api: HfApi, uploads: dict[str, Upload], repo: str, create_pr: bool) -> _Commit:
    """Starts from what the Hub has now, so running it again finishes an interrupted push."""
    parent = api.model_info(repo).sha
    todo = difference(api, repo, parent, list(uploads.values()))
    if not todo.changed and not todo.removed:
        return _Commit(f"{api.endpoint}/{repo}", parent, todo)
    if todo.foreign and not create_pr:
        raise HubError(
            f"{repo} has its own {', '.join(todo.foreign)}, which this push would replace. "
            "Delete that there, choose another repository, or pass --create-pr."
        )
    title = f"Upload the ONNX bundle {uploads[MANIFEST_NAME].record.sha256[:12]}"
    if create_pr and (earlier := _open_pull_request(api, repo, title)):
        return _Commit(*earlier, todo)
    additions = [CommitOperationAdd(upload.record.path, upload.file) for upload in todo.changed]
    # The repository's own .gitignore could otherwise drop files that the manifest lists.
    api.preupload_lfs_files(
        repo, additions, create_pr=create_pr, free_memory=False, gitignore_content=""
    )
    commit = api.create_commit(
        repo,
        [*additions, *(CommitOperationDelete(path, is_folder=False) for path in todo.removed)],
        commit_message=title,
        create_pr=create_pr,
        parent_commit=parent,
    )
    return _Commit(commit.pr_url or commit.commit_url, commit.oid, todo)


def _check_card(path: Path) -> None:
    """The commit would check it too, but only after the large files are uploaded."""
    card = ModelCard.load(path)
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
            "source is local, private or gated). Choose another repository, or pass --public."
        )
    return is_private


def _upload(uploads: dict[str, Upload], repo: str, private: bool, create_pr: bool) -> Push:
    api = HfApi()
    with_retries(lambda: _check_card(uploads[CARD].file))
    is_private = with_retries(lambda: _prepare_repo(api, repo, private, create_pr))
    commit = with_retries(lambda: _commit(api, uploads, repo, create_pr))
    remote = with_retries(lambda: remote_files(api, repo, commit.revision))
    if wrong := [path for path, upload in uploads.items() if not upload.matches(remote.get(path))]:
        raise HubError(
            f"After the push, {repo} has the wrong hash for {', '.join(wrong)}. Push again."
        )
    sent = {upload.record.path: upload.record.bytes for upload in commit.difference.changed}
    return Push(commit.url, sent, commit.difference.removed, is_private)


def push_bundle(
    bundle: str | Path,
    repo: str,
    *,
    private: bool | None = None,
    create_pr: bool = False,
    dry_run: bool = False,
    force: bool = False,
    with_clip_text: bool = False,
    progress: Progress = SILENT,
) -> Push:
    """Uploads the manifest's files in one commit.

    A new repository is private unless the source is a public one, or `private` is False. The names
    and text of your own validation clips stay behind unless `with_clip_text` is set.
    """
    _check_name(repo)
    folder = Path(bundle).expanduser()
    manifest = read_manifest(folder)
    with progress.step("Checking the files"):
        _check_publishable(folder, manifest, force)
    if private is None:
        private = manifest.source.repo is None or manifest.source.restricted
    with tempfile.TemporaryDirectory() as scratch:
        if not with_clip_text:
            write_without_clip_text(folder, manifest, Path(scratch))
        uploads = _uploads(folder, manifest, Path(scratch))
        if dry_run:
            return Push(None, {path: u.record.bytes for path, u in uploads.items()}, [], private)
        check_destination(repo, create_pr)
        with hub_errors(f"push to {repo}"), progress.step(f"Uploading to {repo}"):
            return _upload(uploads, repo, private, create_pr)
