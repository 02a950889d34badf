"""/tokenize and /detokenize, with vLLM's bodies or llama.cpp's."""

from typing import Annotated, Any, Self

from fastapi import APIRouter, Response
from pydantic import model_validator

from triptych.requests.body import Body
from triptych.requests.chat_body import ChatBody
from triptych.requests.constraints import Array, Unsupported
from triptych.requests.inputs import Name
from triptych.requests.refusals import fault, missing
from triptych.requests.sampling_options import TokenId
from triptych.types import Tokenized, TokenizeRequest
from triptych.web import wire
from triptych.web.exchange import OpenExchange
from triptych.web.openapi import Takes

router = APIRouter()


class TokenOptions(Body):
    return_token_strs: bool = False
    with_pieces: bool = False


class TokenizeText(TokenOptions):
    """A `prompt` or a `content`. In their place may be `messages`, with whatever else a chat takes."""

    model: Name = "default"
    prompt: str | None = None
    content: str | None = None
    add_special_tokens: bool | None = None
    add_special: bool | None = None
    parse_special: bool = True

    def request(self) -> TokenizeRequest:
        """vLLM frames a text unless it is told not to, and llama.cpp only if it is told to."""
        choices = (self.add_special_tokens, self.add_special, self.prompt is not None)
        framed = next(each for each in choices if each is not None)
        return TokenizeRequest(self.prompt or self.content or "", self.model, framed, not self.parse_special)

    @model_validator(mode="after")
    def _has_one_text(self) -> Self:
        if self.prompt is None and self.content is None:
            raise missing("prompt")
        if self.prompt is not None and self.content is not None:
            raise fault("cannot be given beside prompt", "content")
        return self


class TokenizeChat(ChatBody, TokenOptions):
    prompt: Annotated[None, Unsupported(hint="give either a prompt or messages")] = None
    content: Annotated[None, Unsupported(hint="give either a content or messages")] = None


class Detokenize(Body):
    model: Name = "default"
    tokens: Annotated[tuple[TokenId, ...], Array()]


@router.post("/tokenize", openapi_extra=Takes(TokenizeText))
async def tokenize(exchange: OpenExchange) -> Response:
    values, stream = await exchange.json(), exchange.stream
    body: TokenizeText | TokenizeChat
    if values.get("messages") is None:
        body = await exchange.check(TokenizeText, values)
    else:
        body = await exchange.check(TokenizeChat, values)

    def answer() -> Response:
        request = body.request(exchange.settings, stream) if isinstance(body, TokenizeChat) else body.request()
        found = exchange.generation.tokenize(request, stream, spelt=body.with_pieces or body.return_token_strs)
        return wire.json_response(_described(found, body))

    return await exchange.run(answer)


@router.post("/detokenize", openapi_extra=Takes(Detokenize))
async def detokenize(exchange: OpenExchange) -> Response:
    body = await exchange.read(Detokenize)
    text = await exchange.run(lambda: exchange.generation.detokenize(body.model, body.tokens, exchange.stream))
    return wire.json_response({"prompt": text, "content": text})


def _described(found: Tokenized, body: TokenOptions) -> dict[str, Any]:
    tokens: list[Any] = list(found.token_ids)
    if body.with_pieces:
        tokens = [{"id": token, "piece": _piece(piece)} for token, piece in zip(tokens, found.pieces, strict=True)]
    texts = [piece.decode(errors="replace") for piece in found.pieces] if body.return_token_strs else None
    return {"count": len(tokens), "max_model_len": found.context_length, "tokens": tokens, "token_strs": texts}


def _piece(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
