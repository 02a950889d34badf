"""/v1/rerank, and /v2/rerank, where Cohere's newer client posts the same."""

from typing import Any

from fastapi import APIRouter, Response

from triptych.errors import TriptychError
from triptych.protocols.openai import shapes
from triptych.requests.rerank_body import RerankBody
from triptych.web import wire
from triptych.web.exchange import OpenExchange
from triptych.web.openapi import Takes
from triptych.web.protocol import WireProtocol

router = APIRouter()


class CreateRanking(RerankBody):
    return_documents: bool = True


@router.post("/v1/rerank", openapi_extra=Takes(CreateRanking))
@router.post("/v2/rerank", include_in_schema=False)
async def rerank(exchange: OpenExchange) -> Response:
    body = await exchange.read(CreateRanking)
    request = await exchange.run(body.request)
    await exchange.run(lambda: exchange.generation.rerank(request, exchange.stream))
    answer = await exchange.whole()
    results: list[dict[str, Any]] = []
    for index in body.best(answer.scores):
        given = body.documents[index]
        document = {"text": request.documents[index]} | ({} if isinstance(given, str) else dict(given))
        results.append({"index": index, "relevance_score": answer.scores[index]})
        results[-1] |= {"document": document} if body.return_documents else {}
    tokens = answer.usage.prompt_tokens
    return wire.json_response(
        {
            "id": wire.new_id("rerank-"),
            "object": "list",
            "model": exchange.stream.heading.model,
            "results": results,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            "meta": {"tokens": {"input_tokens": tokens}},
        }
    )


def _error_body(error: TriptychError) -> dict[str, Any]:
    """Cohere's clients read `message`, and Jina's `detail`."""
    return shapes.error_body(error) | {"message": str(error), "detail": str(error)}


protocol = WireProtocol([router], ("/v1/rerank/", "/v2/"), _error_body, "Of Cohere's routes, only rerank is here.")
