"""/v1/embeddings."""

import base64
from typing import Literal

from fastapi import APIRouter, Response

from triptych.requests.embedding_body import EmbeddingBody
from triptych.web import wire
from triptych.web.exchange import OpenExchange
from triptych.web.openapi import Takes

router = APIRouter()


class CreateEmbedding(EmbeddingBody):
    encoding_format: Literal["float", "base64"] = "float"


@router.post("/v1/embeddings", openapi_extra=Takes(CreateEmbedding))
async def create_embeddings(exchange: OpenExchange) -> Response:
    body = await exchange.read(CreateEmbedding)
    await exchange.run(lambda: exchange.generation.embed(body.request(), exchange.stream))
    answer, packed = await exchange.whole(), body.encoding_format == "base64"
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
