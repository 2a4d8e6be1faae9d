"""Turns the Hub client's failures into short messages, and retries the passing ones."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import httpx2
import tenacity
from huggingface_hub import errors

from asrport.errors import HubError

ATTEMPTS = 4
_Result = TypeVar("_Result")
_FAILURES = (
    httpx2.HTTPError,
    ConnectionError,
    errors.HfHubHTTPError,
    errors.LocalEntryNotFoundError,
    errors.OfflineModeIsEnabled,
    errors.LocalTokenNotFoundError,
)
_ADVICE = {
    401: "it does not exist, or you are not logged in. Check the name, or run `hf auth login`",
    403: "access is denied. Check the token's rights, and accept the terms if it is gated",
    404: "there is no such repository, revision or file. Check the spelling",
    409: "the repository changed meanwhile. Run the command again",
    412: "the repository changed meanwhile. Run the command again",
    429: "the Hub is limiting requests. Wait, then run the command again",
}


def is_repo_id(text: str) -> bool:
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
    return isinstance(failure, httpx2.TransportError | ConnectionError) or status in (
        429,
        500,
        502,
        503,
        504,
    )


def with_retries(call: Callable[[], _Result]) -> _Result:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_passing),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=0.5),
        reraise=True,
    )(call)


@contextmanager
def hub_errors(action: str) -> Iterator[None]:
    """The message is built from the status alone, so no token or signed URL can reach it."""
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
            advice = _ADVICE.get(status, "the Hub failed. Run the command again")
            cause = f"{advice} (HTTP {status})"
        else:
            cause = (
                f"the Hub cannot be reached ({type(failure).__name__}). Check the connection; "
                "HF_HUB_OFFLINE=1 uses what is already downloaded"
            )
        raise HubError(f"Cannot {action}: {cause}.") from None
