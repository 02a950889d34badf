"""A chat in the terminal: what has been said, and the asking and showing of each answer."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from triptych.cli.screen import LiveMarkdown, PlainText, note, shortened
from triptych.cli.service import Service
from triptych.concurrency.threads import POLL_SECONDS
from triptych.errors import ContextLengthError, InvalidRequestError
from triptych.flows.tools.runnable import Runnable
from triptych.flows.tools.tool_loop import ToolLoop
from triptych.library.progress import waiting_stream
from triptych.media.local_files import contents_of
from triptych.rendering.citing import sources
from triptych.rendering.terminal import printable
from triptych.streams.answer import Answer
from triptych.streams.stream import Stream
from triptych.types import Event, ReasoningDelta, Stepped, TextDelta, ToolCall

Json = dict[str, Any]
# Labels, and the fields of `ShapeOptions`, whose import would slow every start.
SHAPE = re.compile("response_format|choices|json_schema|grammar|regex|ebnf|guided_.*|structured_outputs")


class Dialogue:
    def __init__(
        self, service: Service, body: Json, opening: list[Json], tools: Callable[[], Sequence[Runnable]], max_steps: int
    ) -> None:
        self._service, self._body, self._opening = service, body, opening
        self._loop = ToolLoop(service.chat, tools, max_steps, self._approved)
        self._requests: SimpleQueue[tuple[ToolCall, SimpleQueue[bool]]] = SimpleQueue()  # for approval
        self._thinking = False
        self._unanswered: Json | None = None
        self.turns: list[list[Json]] = []  # each a question, and all that answered it
        self.attached: list[Json] = []  # for the next question

    @property
    def is_prose(self) -> bool:
        return not any(map(SHAPE.fullmatch, self._body))

    def attach(self, file: str) -> None:
        if file.startswith(("http://", "https://")):
            self.attached.append({"type": "file", "file": {"file_url": file}})
        else:
            self.attach_data(Path(file).name, contents_of(file, "file"))

    def attach_data(self, name: str, data: bytes) -> None:
        self.attached.append(self._service.attachment(name.encode(errors="replace").decode(), data))

    def ask(self, text: str, screen: PlainText | LiveMarkdown) -> bool:
        """Whether the answer is whole. What was said before an interrupt stays in the chat."""
        parts, self.attached = [*self.attached, *([{"type": "text", "text": text}] if text else [])], []
        return self._answer({"role": "user", "content": parts if len(parts) > bool(text) else text}, screen)

    def retry(self, screen: PlainText | LiveMarkdown) -> None:
        """The last message, answered or not. An old answer stays until there is a new one."""
        old = [] if self._unanswered else self.turns[-1:]
        if not (question := old[0][0] if old else self._unanswered):
            raise InvalidRequestError("There is no message to answer again.")
        del self.turns[len(self.turns) - len(old) :]
        try:
            self._answer(question, screen)
        finally:
            if self._unanswered and old:
                self.turns, self._unanswered = self.turns + old, None

    def clear(self) -> None:
        self.turns, self.attached, self._unanswered = [], [], None

    def _answer(self, question: Json, screen: PlainText | LiveMarkdown) -> bool:
        self._unanswered = question
        stream, answer = self._start(question), Answer()
        try:
            while (events := stream.take(POLL_SECONDS)) is not None:
                for event in events:
                    answer.add(event)
                    self._show(event, screen)
                if not events:
                    self._ask_approval(screen)
        finally:
            stream.cancel()
            if stopped := self._loop.unfinished(stream):
                answer.add(stopped)
            self._close(screen)
            said = [{"role": "assistant", "content": answer.choices[0].text}] if answer.choices[0].text else []
            if said or answer.earlier:
                self.turns, self._unanswered = [*self.turns, [question, *answer.earlier, *said]], None
        return self._sum_up(answer, stream)

    def _start(self, question: Json) -> Stream:
        while not self._requests.empty():  # of an answer that was interrupted
            self._requests.get()[1].put(False)
        while True:
            messages = [*self._opening, *(message for turn in self.turns for message in turn), question]
            try:
                with waiting_stream() as stream:
                    self._loop.start(self._body | {"messages": messages}, stream)
                    while self._requests.empty() and not stream.wait(0, POLL_SECONDS):
                        pass  # the progress of a long prompt shows meanwhile
                return stream
            except InvalidRequestError as error:
                if not (self.turns and _is_about_size(error)) or self._is_too_long(question):
                    raise
                dropped, self.turns = (len(self.turns) + 1) // 2, self.turns[(len(self.turns) + 1) // 2 :]
                note(f"The oldest {dropped} of the turns are left out, to fit the model's limits.")

    def _is_too_long(self, question: Json) -> bool:
        """By itself, so that forgetting would not help."""
        with suppress(InvalidRequestError), waiting_stream() as trial:
            self._loop.start(self._body | {"messages": [*self._opening, question]}, trial)
            trial.cancel()
            return False
        return True

    def _show(self, event: Event, screen: PlainText | LiveMarkdown) -> None:
        if isinstance(event, ReasoningDelta) and sys.stderr.isatty():
            note(event.text, end="")
            self._thinking = True
        elif isinstance(event, TextDelta):
            if self._thinking:
                self._close(screen)
            screen.write(event.text)
        elif isinstance(event, Stepped):
            self._close(screen)
            for step in event.steps:
                note(f"{shortened(f'{step.name}({step.arguments})')} -> {shortened(step.result)}")

    def _close(self, screen: PlainText | LiveMarkdown) -> None:
        screen.close()
        if self._thinking:
            note("\n")
        self._thinking = False

    def _sum_up(self, answer: Answer, stream: Stream) -> bool:
        choice = answer.choices[0]
        endings = {
            "length": "The answer was cut off at its limit of tokens.",
            "tool_calls": "The model still wants tools, and --max-steps is reached.",
        }
        odds = f"Probability {choice.probabilities[choice.text]:.3f}" if choice.probabilities else ""
        if choice.total_probability is not None:
            odds += f" among the labels, which together had {choice.total_probability:.3f}"
        for line in filter(None, (sources(stream.heading.passages), odds, endings.get(choice.finish_reason))):
            note(line)
        return choice.finish_reason == "stop" or (choice.finish_reason == "length" and self.is_prose)

    def _approved(self, call: ToolCall) -> bool:
        """On the tool loop's thread. The main one asks, since Ctrl-C reaches only that."""
        verdict: SimpleQueue[bool] = SimpleQueue()
        self._requests.put((call, verdict))
        return verdict.get()

    def _ask_approval(self, screen: PlainText | LiveMarkdown) -> None:
        with suppress(Empty):
            (call, verdict), approved = self._requests.get_nowait(), False
            try:
                self._close(screen)
                approved = _confirmed(f"Run {call.name}({call.arguments})?")
            finally:
                verdict.put(approved)


def _is_about_size(error: InvalidRequestError) -> bool:
    """Past the context, or past a server's limit on messages or on their attachments."""
    is_limit = (error.param or "").startswith("messages") and "limit" in str(error)
    return is_limit or isinstance(error, ContextLengthError)


def _confirmed(question: str) -> bool:
    """From the terminal itself: what is piped in is the prompt, and must never count as consent."""
    try:
        with open("CON" if sys.platform == "win32" else "/dev/tty", encoding="utf-8", errors="replace") as terminal:
            print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
            return terminal.readline().strip().lower() in ("y", "yes")
    except OSError:
        note('There is no terminal to ask, so the call is declined. "autoApprove" in the MCP file allows it.')
        return False
