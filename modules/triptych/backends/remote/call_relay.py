"""One choice's tool calls, passed on piece by piece and one after another, however the upstream orders them."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from triptych.text.tool_calls import new_call_id
from triptych.types import CallDelta, Event, ToolCall, ToolCalled


@dataclass
class _ArrivingCall:
    id: str
    name: str = ""
    arguments: str = ""
    sent: int | None = None  # characters of the arguments; None until the call is announced

    @property
    def whole(self) -> bool:
        try:
            return self.arguments.rstrip().endswith("}") and isinstance(json.loads(self.arguments), dict)
        except ValueError:
            return False

    def is_over_at(self, name: str, arguments: str) -> bool:
        """Some servers give every call the same index, and some repeat the name in every piece."""
        return self.name not in ("", name) or (bool(arguments.strip()) and self.whole)


class CallRelay:
    def __init__(self, index: int, put: Callable[[Event], None], parallel: bool) -> None:
        self._index, self._put = index, put
        self._most = None if parallel else 1  # not every server obeys `parallel_tool_calls`
        self._calls: list[_ArrivingCall] = []
        self._latest: dict[int, _ArrivingCall] = {}  # by the upstream's index
        self._held: list[Event] = []
        self.count = 0  # of the calls that have ended

    def read(self, piece: dict[str, Any]) -> None:
        function, number = piece.get("function") or {}, piece.get("index") or 0
        call, name, arguments = self._latest.get(number), function.get("name"), function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        if call is None or (name and call.is_over_at(name, arguments)):
            taken = any(each.id == piece.get("id") for each in self._calls)
            call = self._latest[number] = _ArrivingCall(("" if taken else piece.get("id")) or new_call_id())
            self._calls.append(call)
        call.name = call.name or name or ""
        call.arguments += arguments
        self._advance()

    def put(self, event: Event) -> None:
        """Text or reasoning, which waits while a call is under way."""
        self._held.append(event)
        self._advance()

    def finish(self) -> None:
        self._calls[self.count :] = [call for call in self._calls[self.count :] if call.name]
        self._advance(final=True)

    def _advance(self, final: bool = False) -> None:
        for call in self._calls[self.count : self._most]:
            if not call.name:
                break
            if final and not call.arguments.strip():
                call.arguments += "{}"
            if call.sent is None or call.sent < len(call.arguments):
                self._put(CallDelta(self._index, self.count, call.id, call.name, call.arguments[call.sent :]))
                call.sent = len(call.arguments)
            followed = self._held or call is not self._calls[-1]
            if not (final or (followed and call.whole)):
                return
            self._put(ToolCalled(self._index, self.count, ToolCall(call.id, call.name, call.arguments)))
            self.count += 1
        while self._held:
            self._put(self._held.pop(0))
