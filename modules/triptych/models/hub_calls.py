"""Runs the Hub's client so that no call waits for ever, and says why one failed."""

import errno
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import httpx2
import huggingface_hub as hf
from huggingface_hub import errors as hf_errors

from triptych.errors import ModelLoadError, ModelNotFoundError, TriptychError
from triptych.threads import outcome, start_daemon

HUB_TIMEOUT = 20  # seconds
Result = TypeVar("Result")

_ours = ContextVar("ours", default=False)  # the client is the whole process's, and others' calls stay as they are
_hooking = threading.Lock()
# A listing is asked for as a download of no files, of which the client would warn.
logging.getLogger("huggingface_hub._snapshot_download").addFilter(lambda _: not _ours.get())


class UnansweredError(Exception):
    """Of no kind that the client retries, which it would do for minutes."""


def call_hub(function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
    """On a thread of its own, which the process need not wait for when it ends."""

    def call() -> Result:
        _ours.set(True)
        with _hooking:
            if _limit_wait not in (hooks := hf.get_session().event_hooks["request"]):
                hooks.append(_limit_wait)
        return function(*args, **kwargs)

    return outcome(start_daemon(call, "triptych-hub"))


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
    response: Any = getattr(error, "response", None)
    status, what = getattr(response, "status_code", 0), f"{file} of {name}" if file else name
    form = "" if "/" in name else " A model's id has the form owner/name."
    if isinstance(error, hf_errors.GatedRepoError):
        return ModelLoadError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name.partition('@')[0]}, then set "
            "HF_TOKEN to a token of that account."
        )
    if status == 403 or (file and status == 401):
        reason = response.headers.get("X-Error-Message") or response.reason_phrase
        message = (
            f"The Hub refused {what} (HTTP {status}: {reason}).{form} Check that HF_TOKEN may read it, and that no "
            "proxy or firewall blocks the Hub's file servers."
        )
        return ModelLoadError(message) if file else ModelNotFoundError(message, param="model")
    if file and status == 404:
        return ModelLoadError(f"{name} has no {file} on the Hub.")
    if isinstance(error, hf_errors.HFValidationError) or status in (401, 404):
        return ModelNotFoundError(
            f"The model {name!r} was not found on the Hugging Face Hub.{form} Check its name and revision; if it is "
            "private, set HF_TOKEN to a token that can read it.",
            param="model",
        )
    if hf.is_offline_mode():
        message = f"{file or 'The model'} {'of ' if file else ''}{name!r} is not in the local cache."
        return ModelNotFoundError(f"{message} Unset HF_HUB_OFFLINE to download it.", param="model")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES):
        return ModelLoadError(
            f"{what} could not be saved: {error.strerror}. The cache is {hf.constants.HF_HUB_CACHE}; HF_HOME moves it."
        )
    cause = f"HTTP {status}" if status else str(error).partition("\n")[0] or type(error).__name__
    return ModelLoadError(
        f"{what} could not be downloaded ({cause}). Check the connection to huggingface.co and the free disk space, "
        "or name a local folder."
    )
