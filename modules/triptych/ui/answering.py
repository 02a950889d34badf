"""One answer, as the news that the page's script reads."""

import asyncio
import base64
from collections.abc import AsyncIterator
from dataclasses import replace
from itertools import takewhile
from operator import eq
from typing import Any

from triptych.generation import Generation
from triptych.rendering.citing import sources
from triptych.rendering.tokens import as_shown
from triptych.streams.stream import Stream
from triptych.types import Message
from triptych.ui.answer_html import rendered
from triptych.ui.asking import Json, Question, page_request
from triptych.ui.attaching import with_files
from triptych.ui.live_request import LiveRequest, following
from triptych.ui.plain_words import in_plain_words
from triptych.ui.tool_steps import PageTools
from triptych.ui.uploads import Files

ALTERNATIVES = 5
RENDERED_ON_THE_LOOP = 4000  # characters; for fewer, waking a thread costs the model more than it spares others


class Answerer:
    def __init__(self, generation: Generation, files: Files, question: Question, stream: Stream) -> None:
        self._generation, self._files, self._question = generation, files, question
        self._begun, self._tools = Message("assistant"), PageTools(generation, False)
        self._sent: Json = {}
        self._tokens_sent = self._sound_sent = 0
        self._live = LiveRequest(stream, self._start)

    async def news(self) -> AsyncIterator[Json]:
        """Each has only the fields that changed."""
        live = self._live
        async for _ in following(live):
            if ending := next(filter(self._begun.text.endswith, live.stream.heading.endings), None):
                yield self._changes(await self._texts(self._begun.text.removesuffix(ending), ""))
                yield {"details": {"model": live.stream.heading.model, "finish_reason": "stop"}, "done": True}
                return
            choice = live.answer.choices[0]
            state = await self._texts(self._begun.text + choice.text, choice.reasoning) | {
                "tool_calls": [call.as_openai() for call in choice.tool_calls],
                "passages": [vars(each) for each in live.stream.heading.passages],
                "waiting": live.stream.progress(),
                "details": self._details(),
                "unasked": self._tools.needing_no_approval(choice.tool_calls),
                "done": live.done,
            }
            if news := self._changes(state) | self._additions():
                yield news

    def _start(self, stream: Stream) -> None:
        generation, question, knobs = self._generation, self._question, self._question.settings
        self._tools = PageTools(generation, question.with_tools)
        body = self._tools.offered_in(knobs.body(generation.settings))
        body["messages"] = with_files(question.messages, self._files, stream)
        if not generation.language_entry(knobs.model, stream).url:  # not every remote server gives logprobs
            body |= {"logprobs": True, "top_logprobs": ALTERNATIVES}
        if knobs.voice:
            body |= {"modalities": ["text", "audio"], "audio": {"voice": knobs.voice}}
        request = page_request(generation, body, stream)
        if request.messages[-1].role == "assistant":
            self._begun = request.messages[-1]
        generation.chat(replace(request, effort_if_able=True, speed=knobs.speed if knobs.voice else 1.0), stream)

    async def _texts(self, text: str, reasoning: str) -> Json:
        reasoning = (self._begun.reasoning or "") + reasoning
        is_short = len(text) + len(reasoning) < RENDERED_ON_THE_LOOP
        html = rendered(text, reasoning) if is_short else await asyncio.to_thread(rendered, text, reasoning)
        return {"text": text, "reasoning": reasoning, **html}

    def _details(self) -> Json:
        live, heading, choice = self._live, self._live.stream.heading, self._live.answer.choices[0]
        details: Json = {
            "model": heading.model,
            "finish_reason": choice.finish_reason,
            "first_token_ms": live.answer.stats.time_to_first_token_ms,
            "tokens_per_second": live.answer.stats.tokens_per_second,
            "context_used": live.answer.usage.total_tokens,
            "context_length": heading.context_length,
            "messages_left_out": heading.messages_left_out,
            "sources": sources(heading.passages),
            "runnable": self._tools.among(choice.tool_calls),
            "error": live.done and live.error and in_plain_words(live.error),
        }
        return {name: value for name, value in details.items() if value}

    def _changes(self, state: Json) -> Json:
        changed = {name: value for name, value in state.items() if value != self._sent.get(name)}
        earlier, self._sent = self._sent, self._sent | changed
        return {
            name: _rewritten(earlier.get(name, ""), value) if isinstance(value, str) else value
            for name, value in changed.items()
        }

    def _additions(self) -> Json:
        logprobs, pcm = self._live.answer.choices[0].logprobs, self._live.answer.pcm
        tokens, sound = as_shown(logprobs[self._tokens_sent :]), base64.b64encode(pcm[self._sound_sent :]).decode()
        self._tokens_sent, self._sound_sent = len(logprobs), len(pcm)
        return {name: value for name, value in (("tokens", tokens), ("sound", sound)) if value}


def _rewritten(before: str, after: str) -> list[Any]:
    """How many lines stay, and what follows them. Not characters, which a browser counts otherwise."""
    old, new = before.split("\n"), after.split("\n")
    kept = sum(takewhile(bool, map(eq, old[:-1], new[:-1])))
    return [kept, "\n".join(new[kept:])]
