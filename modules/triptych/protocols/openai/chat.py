"""/v1/chat/completions."""

import base64
import time
from collections.abc import Iterable

from fastapi import APIRouter, Response

from triptych.media import sound_files
from triptych.protocols.openai import description, shapes
from triptych.protocols.openai.envelope import Envelope, Json
from triptych.requests.reading import read_chat
from triptych.streams.answer import Answer
from triptych.types import AudioDelta, ChatRequest, Event, Finished, ReasoningDelta, TextDelta, TokenLogprob, ToolCalled
from triptych.web import wire
from triptych.web.exchange import OpenExchange, Streamed

router = APIRouter()


@router.post("/v1/chat/completions", openapi_extra=description.CHAT)
async def create_chat_completion(exchange: OpenExchange) -> Response:
    fields = await exchange.json()
    envelope = Envelope(exchange, fields, "chatcmpl-")
    named = fields.child("audio").choice("format", [*sound_files.MEDIA_TYPES, "pcm16"])
    sound_format = (named or ("pcm" if envelope.streamed else "wav")).removesuffix("16")

    def start() -> ChatRequest:
        request = read_chat(fields, exchange.settings, exchange.stream)
        exchange.done_reading(fields)
        exchange.generation.chat(request, exchange.stream)
        return request

    request = await exchange.run(start)
    if envelope.streamed:
        deltas = Deltas(request, sound_format)
        return Streamed(envelope.chunks("chat.completion.chunk", request.options.get("n", 1), deltas.of))
    answer = await exchange.whole()
    choices = _whole_choices(answer, request)
    if request.voice:
        sound = await exchange.run(lambda: sound_files.whole_file(bytes(answer.pcm), sound_format))
        choices[0]["message"]["audio"] = _audio_head() | {"data": _base64(sound), "transcript": answer.choices[0].text}
    return wire.json_response(
        envelope.wrap("chat.completion", choices, **shapes.usage_fields(answer.usage, answer.stats))
    )


class Deltas:
    def __init__(self, request: ChatRequest, sound_format: str) -> None:
        self._request = request
        self._encoder = sound_files.Encoder(sound_format) if request.voice else None
        self._begun: set[int] = set()

    def of(self, event: Event) -> list[Json]:
        index = getattr(event, "index", 0)
        deltas: list[Json] = []
        if index not in self._begun:
            self._begun.add(index)
            deltas.append({"role": "assistant", "content": ""} | ({"audio": _audio_head()} if self._encoder else {}))
        match event:
            case TextDelta():
                deltas.append(
                    {"content": event.text} | ({"audio": {"transcript": event.text}} if self._encoder else {})
                )
            case ReasoningDelta():
                deltas.append({"reasoning_content": event.text})
            case ToolCalled():
                deltas.append({"tool_calls": [{"index": event.position, **event.call.as_openai()}]})
            case AudioDelta() if self._encoder and (sound := self._encoder.add(event.pcm)):
                deltas.append({"audio": {"data": _base64(sound)}})
            case Finished():
                sound = self._encoder.finish() if self._encoder else b""
                deltas += [{"audio": {"data": _base64(sound)}}, {}] if sound else [{}]
        choices = [{"index": index, "delta": delta, "logprobs": None, "finish_reason": None} for delta in deltas]
        if isinstance(event, Finished):
            choices[-1]["finish_reason"] = event.reason
        elif isinstance(event, TextDelta):
            choices[-1]["logprobs"] = _logprobs(event.logprobs, self._request)
        return choices


def _whole_choices(answer: Answer, request: ChatRequest) -> list[Json]:
    return [
        {
            "index": index,
            "message": choice.message | {"refusal": None},
            "logprobs": _logprobs(choice.logprobs, request),
            "finish_reason": choice.finish_reason,
        }
        for index, choice in sorted(answer.choices.items())
    ]


def _logprobs(tokens: Iterable[TokenLogprob], request: ChatRequest) -> Json | None:
    if "top_logprobs" not in request.options:
        return None
    return {"content": [shapes.logprob_entry(token) for token in tokens], "refusal": None}


def _audio_head() -> Json:
    return {"id": wire.new_id("audio_"), "expires_at": int(time.time())}  # it is not stored


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
