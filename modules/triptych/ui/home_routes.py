"""The routes by which the owner's page reaches the home folder. They are no public API, and take none of its shares."""

import json
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import quote

from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Request, Response

from triptych.errors import InvalidRequestError, TooLargeError
from triptych.home.database import HomeError, Json
from triptych.home.files import ANY_TYPE
from triptych.home.folder import outlasts_the_app
from triptych.home.history import PAGE, History
from triptych.home.records import Change
from triptych.web import wire
from triptych.web.privilege import require_owner

LONGEST_PAGE = 1000
LAST_REVISION = 2**53  # that a browser can count to
LARGEST_BODY_MB = 1024  # or --max-body-mb if that is more: what a browser once kept must fit, whatever it is now
UNCACHED = {"cache-control": "no-store"}  # a browser's cache would outlast a deletion
# Even opened by its address, a stored page or SVG would be a download with no origin.
INERT = UNCACHED | {"content-disposition": "attachment", "content-security-policy": "sandbox; default-src 'none'"}
READABLE = ("conversations", "turns", "tokens", "transcripts")

router = APIRouter(prefix="/home", dependencies=[Depends(require_owner)])


async def _history(request: Request) -> History:
    return History(request.app.state.generation.settings.home)


OwnHistory = Annotated[History, Depends(_history)]


@router.get("/status")
async def status(history: OwnHistory) -> Response:
    def report() -> Json:
        state: Json = {"database": "", "revision": 0, "trouble": "", "code": ""}
        state["lasts"] = outlasts_the_app(history.database.home)  # if not, even the owner's page keeps to the browser
        try:
            news = history.changes(None)
            state |= {"database": news["database"], "revision": news["revision"]}
            history.database.require_writable()
        except HomeError as error:
            state |= {"trouble": str(error), "code": error.code}
        return state | {"folder": str(history.database.home), "setAside": [*map(str, history.database.set_aside())]}

    return await _answer(report)


@router.get("/conversations")
async def conversations(
    history: OwnHistory, words: str = "", panel: str = "", deleted: str = "false", after: str = "", limit: str = ""
) -> Response:
    bins: dict[str, bool | None] = {"false": False, "true": True, "any": None}
    if deleted not in bins:
        raise InvalidRequestError("'deleted' must be true, false or any.")
    most, start = _number("limit", limit, 1, LONGEST_PAGE) if limit else PAGE, _place(after) if after else None

    def page() -> Json:
        found = history.summaries(words, panel=panel, deleted=bins[deleted], after=start, limit=most + 1)
        last = found[most - 1] if len(found) > most else None
        return {"conversations": found[:most], "next": last and f"{last['updated']}:{last['id']}"}

    return await _answer(page)


@router.get("/search")
async def search(history: OwnHistory, words: str = "") -> Response:
    return await _answer(lambda: history.ids_with(words))


@router.get("/changes")
async def changes(history: OwnHistory, since: str = "") -> Response:
    return await _answer(lambda: history.changes(_number("since", since, 0, LAST_REVISION) if since else None))


@router.post("/read")
async def read(history: OwnHistory, request: Request) -> Response:
    data = await _body(request)

    def records() -> list[Json]:
        asked = _parsed(data)
        if (table := asked.get("table")) not in READABLE:
            raise InvalidRequestError(f"'table' must be one of {', '.join(READABLE)}.")
        if asked.get("conversations") is None:
            return history.read(table, None if asked.get("ids") is None else _list(asked, "ids", str))
        if table not in ("turns", "tokens") or asked.get("ids") is not None:
            raise InvalidRequestError("'conversations' is for turns and tokens, in place of 'ids'.")
        return history.read(table, _list(asked, "conversations", str), "conversation")

    return await _answer(records)


@router.post("/write")
async def write(history: OwnHistory, request: Request) -> Response:
    data = await _body(request)

    def change(given: Json) -> Change:
        if not given.keys() >= {"table", "id", "record"}:  # a forgotten record must not read as a removal
            raise InvalidRequestError("A change needs a table, an id and a record.")
        return Change(given["table"], given["id"], given["record"], given.get("base"))

    return await _answer(lambda: history.write(map(change, _list(_parsed(data), "changes", dict))))


@router.post("/files/{file_id}")
async def add_file(history: OwnHistory, request: Request, file_id: str) -> Response:
    data, media_type = await _body(request), request.headers.get("content-type", "")
    return await _answer(lambda: {"id": history.files.add(data, media_type, file_id)})


@router.get("/files/{file_id}")
async def read_file(history: OwnHistory, file_id: str) -> Response:
    data, media_type = await run_sync(history.files.read, file_id)
    return Response(data, headers=INERT | {"x-file-type": quote(media_type)}, media_type=ANY_TYPE)


async def _answer(work: Callable[[], object]) -> Response:
    return await run_sync(lambda: wire.json_response(work(), headers=UNCACHED))


async def _body(request: Request) -> bytes:
    limit_mb, data = max(LARGEST_BODY_MB, request.app.state.generation.settings.max_body_mb), bytearray()
    declared = request.headers.get("content-length", "")
    async for chunk in request.stream():
        data += chunk
        if max(len(data), int(declared) if declared.isdecimal() else 0) > limit_mb * 1e6:
            raise TooLargeError(f"The body is over the limit of {limit_mb:g} MB.")
    return bytes(data)


def _parsed(data: bytes) -> Json:
    """Unlike a request to a model, a record may hold half of a surrogate pair."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InvalidRequestError("The body must be a JSON object.")
    return value


def _list(body: Json, field: str, kind: type) -> list[Any]:
    if not (isinstance(given := body.get(field), list) and all(isinstance(each, kind) for each in given)):
        raise InvalidRequestError(f"'{field}' must be a list of {'strings' if kind is str else 'objects'}.")
    return given


def _number(field: str, given: str, least: int, most: int) -> int:
    if not (given.isdecimal() and len(given) < 20 and least <= int(given) <= most):
        raise InvalidRequestError(f"'{field}' must be a whole number from {least} to {most}.")
    return int(given)


def _place(cursor: str) -> tuple[float, str]:
    updated, _, conversation = cursor.partition(":")
    try:
        return float(updated), conversation
    except ValueError:
        raise InvalidRequestError("'after' must be the 'next' of the page before.") from None
