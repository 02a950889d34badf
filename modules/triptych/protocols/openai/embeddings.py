"""/v1/embeddings."""

import base64

from fastapi import APIRouter, Response

from triptych.protocols.openai import description
from triptych.requests.reading import read_embedding
from triptych.web import wire
from triptych.web.exchange import OpenExchange

router = APIRouter()


@router.post("/v1/embeddings", openapi_extra=description.EMBEDDING)
async def create_embeddings(exchange: OpenExchange) -> Response:
    fields = await exchange.json()
    packed = fields.choice("encoding_format", ["float", "base64"]) == "base64"

    def start() -> None:
        request = read_embedding(fields, exchange.settings)
        exchange.done_reading(fields)
        exchange.generation.embed(request, exchange.stream)

    await exchange.run(start)
    answer = await exchange.whole()
    rows = [
        base64.b64encode(row.astype("<f4").tobytes()).decode() if packed else row.tolist() for row in answer.vectors
    ]
    return wire.json_response(
        {
            "object": "list",
            "model": exchange.stream.heading.model,
            "data": [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)],
            "usage": {"prompt_tokens": answer.usage.prompt_tokens, "total_tokens": answer.usage.total_tokens},
        }
    )
