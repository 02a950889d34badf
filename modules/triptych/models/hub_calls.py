"""Runs the Hub's client so that no call waits for ever, and says why one failed."""

import errno
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import httpx2
import huggingface_hub as hf
from huggingface_hub import errors as hf_errors

from triptych.concurrency.threads import outcome, start_daemon
from triptych.errors import ModelLoadError, ModelNotFoundError, TriptychError
from triptych.models.names import OFFERING_A_FOLDER, is_model_folder

HUB_TIMEOUT = 20  # seconds
# Xet's errors have only their text.
XET_STATUS, XET_ERRNO = re.compile(r"HTTP status \w+ error \((\d{3})\b"), re.compile(r"\(os error (\d+)\)")
Result = TypeVar("Result")

_ours = ContextVar("ours", default=False)  # the client is the whole process's, and others' calls stay as they are
_hooking = threading.Lock()
# A listing is asked for as a download of no files, of which the client would warn.
logging.getLogger("huggingface_hub._snapshot_download").addFilter(lambda _: not _ours.get())


class UnansweredError(Exception):
    """Of no kind that the client retries, which it would do for minutes."""


class PutOffError(Exception):
    """The Hub says to come back much later. The client would wait that long, five times over."""

    def __init__(self, response: httpx2.Response) -> None:
        self.response = response


def call_hub(function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
    return outcome(start_call(function, *args, **kwargs))


def start_call(function: Callable[..., Result], *args: Any, **kwargs: Any) -> Future[Result]:
    """On a thread of its own, which the process need not wait for when it ends."""

    def call() -> Result:
        _ours.set(True)
        with _hooking:
            if _limit_wait not in (hooks := hf.get_session().event_hooks)["request"]:
                hooks["request"].append(_limit_wait)
                hooks["response"].append(_refuse_long_wait)
        return function(*args, **kwargs)

    return start_daemon(call, "triptych-hub")


def _refuse_long_wait(response: httpx2.Response) -> None:
    if _ours.get() and response.is_error and _seconds_to_wait(response) > HUB_TIMEOUT:
        raise PutOffError(response)


def _limit_wait(request: httpx2.Request) -> None:
    """The client's listings and token requests have no timeout, and no argument that gives one."""
    untimed = request.extensions["timeout"]["read"] is None
    if not _ours.get() or not (untimed or request.method == "HEAD"):
        return  # a file's own transfer has a timeout, after which it resumes
    if untimed:
        request.extensions["timeout"] = httpx2.Timeout(HUB_TIMEOUT).as_dict()

    def give_up(event: str, details: dict[str, Any]) -> None:
        error = details.get("exception")
        if "Timeout" in type(error).__name__:
            raise UnansweredError(f"the Hub did not answer in {request.extensions['timeout']['read']} seconds")
        if untimed and event.endswith(("connect_tcp.failed", "start_tls.failed")):
            raise UnansweredError(f"no connection: {error}")  # a retry would be on a new client, without this hook

    request.extensions["trace"] = give_up


@contextmanager
def explaining_failures(name: str, file: str | None = None) -> Iterator[None]:
    """`name` is the model's. With `file`, the model is known to exist, and that file was being fetched."""
    try:
        yield
    except TriptychError:
        raise
    except Exception as error:
        raise _explained(error, name, file) from None


def _explained(error: BaseException, name: str, file: str | None) -> TriptychError:
    while error.__cause__ and isinstance(error, hf_errors.LocalEntryNotFoundError | ValueError):
        error = error.__cause__  # the client's wrappers blame the connection for everything
    what = f"{file} of {name}" if file else name
    if not file and is_model_folder(name):  # whoever may name a folder never comes here
        return ModelNotFoundError(f"The model {name!r} is not served here. {OFFERING_A_FOLDER}", param="model")
    if (response := getattr(error, "response", None)) is not None:
        return _refusal(error, response, name, file)
    if told := XET_STATUS.search(str(error)):
        return _refusal(error, httpx2.Response(int(told[1])), name, file)
    if isinstance(error, hf_errors.HFValidationError):
        return _not_found(name)
    if hf.is_offline_mode():
        message = f"{file or 'The model'} {'of ' if file else ''}{name!r} is not in the local cache."
        return ModelNotFoundError(f"{message} Unset HF_HUB_OFFLINE to download it.", param="model")
    number = int(told[1]) if (told := XET_ERRNO.search(str(error))) else getattr(error, "errno", None)
    if number in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES):
        place = f"The cache is {hf.constants.HF_HUB_CACHE}; HF_HOME moves it."
        return ModelLoadError(f"{what} could not be saved: {os.strerror(number)}. {place}")
    cause = str(error).partition("\n")[0] or type(error).__name__
    return ModelLoadError(
        f"{what} could not be downloaded ({cause}). Check the connection to huggingface.co and the free disk space, "
        "or name a local folder."
    )


def _refusal(error: BaseException, response: httpx2.Response, name: str, file: str | None) -> TriptychError:
    status, what = response.status_code, f"{file} of {name}" if file else name
    reason = response.headers.get("X-Error-Message") or response.reason_phrase
    cause, seconds = f"HTTP {status}: {reason}", _seconds_to_wait(response)
    again = f"Try again in {seconds} seconds" if seconds else "Try again in a few minutes"
    if isinstance(error, hf_errors.GatedRepoError):
        return ModelLoadError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name.partition('@')[0]}, then set "
            "HF_TOKEN to a token of that account."
        )
    if status == 429:
        token = "The limit is that of HF_TOKEN's account" if hf.get_token() else "Setting HF_TOKEN raises the limit"
        return ModelLoadError(
            f"{what} could not be downloaded: the Hub's rate limit is reached ({cause}). {again}. {token}."
        )
    if status >= 500 or status == 408:
        return ModelLoadError(f"{what} could not be downloaded: the Hub is failing ({cause}). {again}.")
    if status == 401 and re.search("invalid credentials|expired", reason, re.IGNORECASE):
        advice = "Set HF_TOKEN to a valid one, or do without: unset it, and run `hf auth logout`."
        return ModelLoadError(f"{what} could not be downloaded: the Hub rejects the token ({cause}). {advice}")
    if isinstance(error, hf_errors.DisabledRepoError) or status in (410, 451):
        return ModelLoadError(f"The Hub no longer gives out {what} ({cause}).")
    if isinstance(error, hf_errors.RevisionNotFoundError):
        repo, _, revision = name.partition("@")
        return ModelNotFoundError(f"The revision {revision or 'main'!r} of {repo} was not found.", param="model")
    if status == 403 or (file and status == 401):
        message = (
            f"The Hub refused {what} ({cause}).{_form_of(name)} Check that HF_TOKEN may read it, and that no "
            "proxy or firewall blocks the Hub's file servers."
        )
        return ModelLoadError(message) if file else ModelNotFoundError(message, param="model")
    if status in (401, 404):
        return ModelLoadError(f"{name} has no {file} on the Hub.") if file else _not_found(name)
    return ModelLoadError(f"The Hub, or a proxy before it, refused {what} ({cause}).")


def _not_found(name: str) -> ModelNotFoundError:
    return ModelNotFoundError(
        f"The model {name!r} was not found on the Hugging Face Hub.{_form_of(name)} Check its name and revision; if it "
        "is private, set HF_TOKEN to a token that can read it.",
        param="model",
    )


def _form_of(name: str) -> str:
    return "" if "/" in name else " A model's id has the form owner/name; --chat-model or --config offers a folder."


def _seconds_to_wait(response: httpx2.Response) -> int:
    """`RateLimit` is on every answer, and counts only where nothing remains."""
    limit = re.search(r"\br=0\s*;\s*t=(\d+)", response.headers.get("RateLimit", "") * (response.status_code == 429))
    seconds = limit[1] if limit else response.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else 0
