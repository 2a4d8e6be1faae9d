"""Turns the Hub client's failures into short messages, and retries the passing ones."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import tenacity
from huggingface_hub import HfApi, constants, errors

from asrport.errors import HubError

ATTEMPTS = 4
_FAILURES = (
    httpx2.HTTPError,
    ConnectionError,
    errors.HfHubHTTPError,
    errors.LocalEntryNotFoundError,
    errors.OfflineModeIsEnabled,
    errors.LocalTokenNotFoundError,
    errors.RevisionResolutionError,
)
# The HTTP client overflows on a timeout of years, which some set to mean none.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
_PASSING = (429, 500, 502, 503, 504)
_ADVICE = {
    401: "it does not exist, or you are not logged in. Check the name, or run `hf auth login`",
    403: "access is denied. Check the token's rights, and accept the terms if it is gated",
    404: "there is no such repository, revision or file. Check the spelling",
    409: "the repository changed meanwhile. Run the command again",
    412: "the repository changed meanwhile. Run the command again",
    429: "the Hub is limiting requests. Wait, then run the command again",
}


def is_repo_id(text: str) -> bool:
    """Whether text has the form OWNER/NAME."""
    name = r"\w([\w.-]{0,94}\w)?"
    plain = re.fullmatch(f"{name}/{name}", text, re.ASCII)
    return bool(plain) and not re.search(r"--|\.\.|\.git$", text)


def _failure(error: BaseException | None) -> BaseException | None:
    """The innermost failure of the Hub's: its client wraps some of them in other errors."""
    if error is None:
        return None
    return _failure(error.__cause__) or (error if isinstance(error, _FAILURES) else None)


def _status(failure: BaseException) -> int | None:
    return getattr(getattr(failure, "response", None), "status_code", None)


def _is_passing(error: BaseException) -> bool:
    failure = _failure(error)
    status = failure and _status(failure)
    return isinstance(failure, httpx2.TransportError | ConnectionError) or status in _PASSING


def with_retries[Result](call: Callable[[], Result]) -> Result:
    """Calls again after a rate limit, a server error or a dropped connection."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_passing),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=0.5),
        reraise=True,
    )(call)


def _reason(error: BaseException, status: int) -> str:
    """The Hub's own words for a refusal, such as a full quota."""
    message = getattr(error, "server_message", None)
    if not message and error.__cause__:
        return _reason(error.__cause__, status)
    if status in _PASSING or not message:
        return "the Hub failed. Run the command again"
    without_secrets = re.sub(r"(?<=\S)\?\S+|\bhf_\w+", "", str(message))
    return f"the Hub refused: {' '.join(without_secrets.split()).rstrip('.')}"


@contextmanager
def hub_errors(action: str) -> Iterator[None]:
    """Turns a failure into the HubError "Cannot {action}: ...", with no token or signed URL."""
    try:
        yield
    except Exception as error:
        if (failure := _failure(error)) is None:
            if type(error) is not RuntimeError:  # all that the Xet client raises
                raise
            cause = "the transfer failed. Run the command again, or set HF_HUB_DISABLE_XET=1"
        elif isinstance(failure, errors.LocalTokenNotFoundError):
            cause = "you are not logged in. Run `hf auth login`, or set HF_TOKEN"
        elif status := _status(failure):
            cause = f"{_ADVICE.get(status) or _reason(error, status)} (HTTP {status})"
        else:
            cause = (
                f"the Hub cannot be reached ({type(failure).__name__}). Check the connection; "
                "HF_HUB_OFFLINE=1 uses what is already downloaded"
            )
        raise HubError(f"Cannot {action}: {cause}.") from None


@dataclass(frozen=True)
class Listing:
    """A repository at one commit. `sizes` has each file's bytes, by path."""

    commit: str
    sizes: dict[str, int]
    restricted: bool


def list_repo(repo: str, revision: str | None = None, repo_type: str = "model") -> Listing:
    """What a repository holds; with HF_HUB_OFFLINE, what has been downloaded of it."""
    api = HfApi()
    # This also notes the commit in the Hub's cache, where it is looked up when offline.
    commit = with_retries(
        lambda: api.resolve_revision(repo, repo_type=repo_type, revision=revision).resolved
    )
    if constants.HF_HUB_OFFLINE:
        folder = Path(
            str(
                api.snapshot_download(repo, repo_type=repo_type, revision=commit, allow_patterns=[])
            )
        )
        files = (path for path in sorted(folder.rglob("*")) if path.is_file())
        sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
        return Listing(commit, sizes, restricted=True)  # it cannot be asked, so assume the worst
    info = with_retries(
        lambda: api.repo_info(repo, repo_type=repo_type, revision=commit, files_metadata=True)
    )
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}  # type: ignore[union-attr]
    return Listing(str(info.sha), sizes, bool(info.private or info.gated))
