"""Asks the models for a conversation's next turn, and reads their answers as turns."""

from dataclasses import replace
from typing import Any

import gradio as gr

from triptych.generation import Generation
from triptych.rendering.citing import sources
from triptych.rendering.tokens import as_shown
from triptych.requests.chat_body import ChatBody
from triptych.requests.defaults import FALLBACK_TEMPERATURE
from triptych.streams.stream import Stream
from triptych.types import ChatRequest
from triptych.ui.controls import Body
from triptych.ui.conversation import Details, Turn
from triptych.ui.live_request import LiveRequest

ALTERNATIVES = 5


def page_request(generation: Generation, body: Body, stream: Stream) -> ChatRequest:
    generation.admission.admit(stream)  # before any picture is fetched
    request = ChatBody.read(body, generation.settings).request(generation.settings, stream)
    effort = None if request.voice is None else "none"  # to a listener, thinking is silence
    fallbacks = {"temperature": FALLBACK_TEMPERATURE}
    return replace(request, fallback_options=fallbacks, fallback_effort=effort, drop_old_turns=True)


class Contender:
    """One request of a turn; a comparison has two, or one with several choices."""

    def __init__(
        self, generation: Generation, visitor: gr.Request, labels: list[str], body: Body, begun: Turn | None
    ) -> None:
        self._labels = labels
        self._begun = begun or Turn(message={"role": "assistant", "content": ""})
        if begun:
            body = body | {"messages": [*body["messages"], begun.message]}
            body.pop("response_format", None)  # a schema binds only a whole answer

        def start(stream: Stream) -> None:
            entry = generation.language_entry(body.get("model") or "default", stream)
            # Not every remote server gives logprobs.
            scored = {} if entry.url else {"logprobs": True, "top_logprobs": ALTERNATIVES}
            generation.chat(page_request(generation, body | scored, stream), stream)

        self.live = LiveRequest(visitor, start)

    def turns(self, final: bool) -> list[Turn]:
        return [self._turn(index, label, final) for index, label in enumerate(self._labels)]

    def _turn(self, index: int, label: str, final: bool) -> Turn:
        answer, stream, begun = self.live.answer, self.live.stream, self._begun
        choice = answer.choices[index]
        message: dict[str, Any] = begun.message | choice.message
        if begun.text:
            message["content"] = begun.text + choice.text
        if not final:
            return Turn(message=message, details=Details(label=label))
        has_all_tokens = bool(begun.details.tokens) or not begun.text
        details = Details(
            label=label,
            model=stream.heading.model,
            finish_reason=choice.finish_reason,
            first_token_ms=answer.stats.time_to_first_token_ms,
            tokens_per_second=answer.stats.tokens_per_second / len(self._labels),
            context_used=answer.usage.prompt_tokens + answer.usage.completion_tokens // len(self._labels),
            context_length=stream.heading.context_length or 0,
            messages_left_out=stream.heading.messages_left_out,
            sources=sources(stream.heading.passages),
            error=str(self.live.error or ""),
            tokens=[*begun.details.tokens, *as_shown(choice.logprobs)] if has_all_tokens else [],
        )
        return Turn(message=message, details=details)
