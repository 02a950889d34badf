"""/v1/completions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fastapi import APIRouter, Response

from triptych.protocols.openai import shapes
from triptych.protocols.openai.envelope import Envelope, Json, Streamable
from triptych.requests.completion_body import CompletionBody
from triptych.types import CompletionRequest, Event, Finished, TextDelta, TokenLogprob
from triptych.web import wire
from triptych.web.exchange import OpenExchange
from triptych.web.openapi import Takes
from triptych.web.streaming import Streamed

OPENAI_DEFAULTS = {"max_tokens": 16}

router = APIRouter()


class CreateCompletion(CompletionBody, Streamable):
    pass


@router.post("/v1/completions", openapi_extra=Takes(CreateCompletion))
async def create_completion(exchange: OpenExchange) -> Response:
    body = await exchange.read(CreateCompletion)
    request = body.request()
    request = replace(request, fallback_options=OPENAI_DEFAULTS, takes_samples=len(request.prompts) == 1)
    envelope, choices = Envelope(exchange, body, "cmpl-"), Choices(request)
    await exchange.start(lambda: exchange.generation.complete(request, exchange.stream), body.stream)
    if body.stream:
        return Streamed(envelope.chunks("text_completion", len(body.prompt) * body.samples, choices.of))
    answer = await exchange.whole()
    whole = [choices.entry(index, c.text, c.logprobs, c.finish_reason) for index, c in sorted(answer.choices.items())]
    return wire.json_response(
        envelope.wrap("text_completion", whole, **shapes.usage_fields(answer.usage, answer.stats))
    )


class Choices:
    def __init__(self, request: CompletionRequest) -> None:
        self._request = request
        self._characters: Counter[int] = Counter()

    def of(self, event: Event) -> list[Json]:
        if isinstance(event, TextDelta):
            return [self.entry(event.index, event.text, event.logprobs, None)]
        return [self.entry(event.index, "", (), event.reason)] if isinstance(event, Finished) else []

    def entry(self, index: int, text: str, tokens: Sequence[TokenLogprob], reason: str | None) -> Json:
        logprobs = None
        if "top_logprobs" in self._request.options:
            logprobs = {
                "tokens": [token.token for token in tokens],
                "token_logprobs": [token.logprob for token in tokens],
                "top_logprobs": [_alternatives(token) for token in tokens],
                "text_offset": [self._offset(index, token) for token in tokens],
            }
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": reason}

    def _offset(self, index: int, token: TokenLogprob) -> int:
        """Counted from the start of the prompt, where that is text."""
        prompt = self._request.prompts[0 if self._request.takes_samples else index // self._request.options.get("n", 1)]
        start = len(prompt) if isinstance(prompt, str) and not self._request.echo else 0
        offset = start + self._characters[index]
        self._characters[index] += sum(byte & 0xC0 != 0x80 for byte in token.bytes)
        return offset


def _alternatives(token: TokenLogprob) -> dict[str, float | None] | None:
    """The likeliest tokens and, as in OpenAI's API, the one that was chosen."""
    return None if token.logprob is None else {each.token: each.logprob for each in (*token.top, token)}
