"""/v1/models/fingerprint, by which a batch knows the weights behind a name."""

from dataclasses import asdict
from typing import Literal

from fastapi import APIRouter, Response

from triptych.requests.body import Body
from triptych.requests.inputs import Name
from triptych.web import wire
from triptych.web.exchange import OpenExchange

router = APIRouter()


class ModelInRole(Body):
    model: Name = "default"
    role: Literal["chat_model", "embedding_model", "rerank_model"] = "chat_model"


@router.post("/v1/models/fingerprint", include_in_schema=False)
async def fingerprint(exchange: OpenExchange) -> Response:
    body = await exchange.read(ModelInRole)
    found = await exchange.run(lambda: exchange.generation.fingerprint(body.model, body.role, exchange.stream))
    return wire.json_response(asdict(found))
