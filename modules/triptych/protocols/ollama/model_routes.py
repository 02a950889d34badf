"""The routes about models: /api/tags, /api/show, /api/ps, /api/pull, /api/version, and those that are refused."""

import hashlib
import json
import time
from typing import Annotated, Any, NoReturn

from fastapi import APIRouter, Response
from pydantic import Field, SkipValidation

from triptych import __version__
from triptych.errors import ForbiddenError
from triptych.generation import Generation
from triptych.protocols.ollama.model_options import LONGEST_SECONDS, OUR_NAMES, ModelOptions
from triptych.protocols.ollama.writing import Json, as_lines, timestamp
from triptych.protocols.openai.models import STARTED
from triptych.requests.body import Body
from triptych.requests.constraints import Unsupported
from triptych.requests.inputs import Name
from triptych.serving.card import ModelCard
from triptych.serving.catalog import LATEST
from triptych.types import Downloaded, Event, Options, Summary, TextDelta
from triptych.web import wire
from triptych.web.exchange import OpenExchange
from triptych.web.openapi import Takes

SPOKEN_VERSION = "0.24.0"  # of Ollama; clients turn features on by it
UNCHANGEABLE = (
    "This server does not delete, create, copy or push models over HTTP. Name a Hugging Face model or a GGUF file in "
    "its flags or in --config, and remove downloads with `triptych rm`."
)
_Unset = Annotated[None, Unsupported(unless=("", {}))]

router = APIRouter()


class NamedModel(Body):
    model: Name
    name: str = Field("", description="What older clients send in place of model.")

    @classmethod
    def prepare(cls, given: dict[str, Any]) -> dict[str, Any]:
        named = given.get("model") or given.get("name")
        return {name: each for name, each in given.items() if name != "model"} | ({"model": named} if named else {})


class OllamaShow(NamedModel):
    system: _Unset = None
    template: _Unset = None
    options: _Unset = None
    verbose: SkipValidation[bool] = False  # there is no more to tell


class OllamaPull(NamedModel):
    stream: bool = True
    update: bool = Field(False, description="Fetch a newer revision, and delete the old. Only the owner may.")
    insecure: Annotated[None, Unsupported(unless=(False,), hint="models come from the Hugging Face Hub")] = None
    username: _Unset = None
    password: _Unset = None


@router.get("/api/version")
@router.head("/api/version", include_in_schema=False)
async def ollama_version() -> Response:
    return wire.json_response({"version": SPOKEN_VERSION, "triptych": __version__})


@router.get("/api/tags")
@router.head("/api/tags", include_in_schema=False)
async def ollama_tags(exchange: OpenExchange) -> Response:
    models = await exchange.run(lambda: _usable(exchange.generation, True, exchange.stream.caller.owner))
    return wire.json_response({"models": [_entry(card) | _summary(card) for card in models]})


@router.get("/api/ps")
async def ollama_ps(exchange: OpenExchange) -> Response:
    models = [
        _entry(card)
        | {
            "size": residence.nbytes,
            "size_vram": residence.nbytes if residence.on_gpu else 0,
            "expires_at": timestamp(time.time() + min(residence.seconds_left, LONGEST_SECONDS)),
            "context_length": card.context_length,
        }
        for card in await exchange.run(lambda: _usable(exchange.generation, with_cached=False))
        if (residence := exchange.generation.directory.residence(card))
    ]
    return wire.json_response({"models": models})


@router.post("/api/show", openapi_extra=Takes(OllamaShow))
async def ollama_show(exchange: OpenExchange) -> Response:
    body = await exchange.read(OllamaShow)
    card = await exchange.run(lambda: exchange.generation.inspect(body.model, exchange.stream))
    family = card.files.family or "unknown"  # clients find the context's length through it
    info = {
        "general.architecture": family,
        "general.basename": card.entry.name,
        "general.parameter_count": card.files.parameters,
        f"{family}.context_length": card.context_length,
        f"{family}.embedding_length": card.files.width,
    }
    return wire.json_response(
        {
            "modelfile": f"FROM {(card.entry.base or card.entry).name}\n",
            **({"system": preset.system} if (preset := card.entry.preset) and preset.system else {}),
            "parameters": _parameters(card.defaults.merge({}, {})),
            "template": card.files.template,
            "details": _details(card),
            "model_info": {name: value for name, value in info.items() if value},
            **_summary(card),
        }
    )


@router.post("/api/pull", openapi_extra=Takes(OllamaPull))
async def ollama_pull(exchange: OpenExchange) -> Response:
    body, opening = await exchange.read(OllamaPull), [{"status": "pulling manifest"}]

    def lines(event: Event) -> list[Json]:
        first = [opening.pop()] if opening else []
        if isinstance(event, Downloaded):
            digest = _digest(event.source, event.total)
            progress = {"digest": f"sha256:{digest}", "total": event.total, "completed": event.done}
            return [*first, {"status": f"pulling {digest[:12]}", **progress}]
        if isinstance(event, TextDelta):
            return [*first, {"status": "updating", "note": event.text}]
        return [*first, {"status": "success"}] if isinstance(event, Summary) else first

    exchange.stream.footprint.relayed = True
    await exchange.start(lambda: exchange.generation.pull(body.model, exchange.stream, body.update), body.stream)
    if body.stream:
        return as_lines(exchange, lines)
    await exchange.whole()
    return wire.json_response({"status": "success"})


@router.api_route("/api/delete", methods=["DELETE", "POST"], response_model=None, include_in_schema=False)
@router.api_route("/api/blobs/{digest}", methods=["HEAD", "POST"], response_model=None, include_in_schema=False)
@router.post("/api/create", response_model=None, include_in_schema=False)
@router.post("/api/copy", response_model=None, include_in_schema=False)
@router.post("/api/push", response_model=None, include_in_schema=False)
async def refuse_changes() -> NoReturn:
    raise ForbiddenError(UNCHANGEABLE)


def _usable(generation: Generation, with_cached: bool, owner: bool = False) -> list[ModelCard]:
    """Ollama has no routes for the other kinds."""
    entries = generation.directory.entries(with_cached, owner)
    return [generation.directory.card(entry) for entry in entries if entry.kind in ("language", "embedding")]


def _entry(card: ModelCard) -> Json:
    """Clients add the tag to a name that has none, and then look for it here."""
    name, size = card.entry.name if ":" in card.entry.name else card.entry.name + LATEST, card.files.nbytes
    digest = _digest(card.entry.name, size)
    return {"name": name, "model": name, "size": size, "digest": digest, "details": _details(card)}


def _summary(card: ModelCard) -> Json:
    return {"modified_at": timestamp(card.files.modified or STARTED), "capabilities": _capabilities(card)}


def _digest(name: str, nbytes: int) -> str:
    """Clients tell models and progress bars apart by it. It is no checksum."""
    return hashlib.sha256(f"{name} {nbytes}".encode(errors="replace")).hexdigest()


def _details(card: ModelCard) -> Json:
    files = card.files
    size = f"{files.parameters / 1e9:.1f}B" if files.parameters >= 1e9 else f"{files.parameters / 1e6:.2f}M"
    return {
        "parent_model": card.entry.base.name if card.entry.base else "",
        "format": files.format,
        "family": files.family,
        "families": [files.family] if files.family else [],
        "parameter_size": size if files.parameters else "",
        "quantization_level": card.precision,
    }


def _capabilities(card: ModelCard) -> list[str]:
    able = {"completion": card.entry.kind == "language", "embedding": card.entry.kind == "embedding"}
    if known := card.capabilities:
        able |= {"tools": known.tools, "insert": known.infill, "vision": "pictures" in known.accepts}
        able["thinking"] = known.reasoning
    return [name for name, has in able.items() if has]


def _parameters(defaults: Options) -> str:
    """As the lines of a Modelfile have them."""
    given = {name: defaults.get(OUR_NAMES.get(name, name)) for name in ModelOptions.model_fields}
    rows = [(name, each) for name, value in given.items() for each in (value if isinstance(value, tuple) else [value])]
    return "\n".join(f"{name:30} {json.dumps(value)}" for name, value in rows if value is not None)
