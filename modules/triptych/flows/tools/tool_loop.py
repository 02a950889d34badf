"""A chat whose tool calls are run, and their results given back, until the model answers."""

import contextvars
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from typing import Any

from triptych.flows.tools.runnable import Runnable, declined, result_message
from triptych.streams.answer import Answer
from triptych.streams.stream import Stream
from triptych.threads import start_daemon
from triptych.types import CallDelta, Finished, Step, Stepped, Summary, ToolCall, Usage

MAX_STEPS = 8  # rounds of calls
Json = dict[str, Any]


class ToolLoop:
    """`ask` starts an OpenAI chat body on a stream. With no `approve`, nobody is asked."""

    def __init__(
        self,
        ask: Callable[[Json, Stream], None],
        tools: Sequence[Runnable],
        max_steps: int = MAX_STEPS,
        approve: Callable[[ToolCall], bool] | None = None,
    ) -> None:
        self._ask, self._max_steps, self._approve = ask, max_steps, approve
        self._listed, self._tools = tools, {tool.name: tool for tool in tools}

    def start(self, body: Json, stream: Stream) -> None:
        """Raises if the first round is refused. The rest goes on in the background."""
        if not self._tools:
            return self._ask(body, stream)
        body, first = self._offering(body), self._round(stream)
        self._ask(body, first)
        context = contextvars.copy_context()
        start_daemon(lambda: context.run(self._go_on, body, first, stream), "triptych-tools")

    def _offering(self, body: Json) -> Json:
        return body | {"tools": [*(body.get("tools") or ()), *(tool.definition for tool in self._listed)]}

    def _round(self, stream: Stream) -> Stream:
        part = stream.child()
        part.heading = stream.heading
        return part

    def _go_on(self, body: Json, part: Stream, stream: Stream) -> None:
        summaries: list[Summary] = []
        try:
            while (answer := _relay(part, stream)) and part.summary:
                summaries.append(part.summary)
                choice = answer.choices[0]
                runnable = choice.finish_reason == "tool_calls" and all(
                    c.name in self._tools for c in choice.tool_calls
                )
                if not runnable or len(summaries) > self._max_steps:
                    stream.put(Finished(0, choice.finish_reason))
                    return stream.finish_as(_in_all(summaries, stream))
                steps = [self._step(call, stream) for call in choice.tool_calls]
                messages = (choice.message, *map(result_message, choice.tool_calls, steps))
                stream.put(Stepped(tuple(steps), messages))
                # A choice that forces a call would force one for ever.
                body, part = (
                    body | {"messages": [*body["messages"], *messages], "tool_choice": None},
                    self._round(stream),
                )
                self._ask(body, part)
        except Exception as error:
            stream.fail(error)
        finally:
            stream.cancel()

    def _step(self, call: ToolCall, stream: Stream) -> Step:
        tool = self._tools[call.name]
        stream.require_open()
        if tool.needs_approval and self._approve and not self._approve(call):
            return declined(call)
        stream.require_open()
        stream.progress = lambda: f"Running {call.name}"
        return tool.step(call, stream)


def _relay(part: Stream, stream: Stream) -> Answer:
    answer = Answer()
    for event in part:
        answer.add(event)
        if not isinstance(event, Finished | Summary | CallDelta):
            stream.put(event)
    return answer


def _in_all(summaries: list[Summary], stream: Stream) -> Summary:
    usage = Usage(*map(sum, zip(*(astuple(each.usage) for each in summaries), strict=True)))
    first, total = summaries[0].stats.time_to_first_token_ms, stream.stopwatch.stats(usage, 1).total_time_ms
    return Summary(usage, replace(summaries[-1].stats, time_to_first_token_ms=first, total_time_ms=total))
