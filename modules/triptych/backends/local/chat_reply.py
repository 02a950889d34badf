"""How the reply to one chat prompt is read, and what it is held to."""

from triptych.backends.local.choices import ChoiceState
from triptych.backends.local.prompting import Prompter
from triptych.errors import InvalidRequestError
from triptych.text.grammar import GrammarConstraint, GrammarWriter
from triptych.text.reply_splitter import ReplySplitter
from triptych.text.templates import continues
from triptych.text.vocabulary import Detokenizer
from triptych.types import ChatRequest, Prompt, Sampling


class ChatReply:
    def __init__(self, prompter: Prompter, request: ChatRequest, prompt: Prompt, sampling: Sampling) -> None:
        self._vocabulary, self._template = prompter.vocabulary, prompter.template
        self._request, self._prompt, self._sampling = request, prompt, sampling
        self._written = prompter.already_written(request, prompt)
        last = request.messages[-1]
        self._fresh = last.role != "raw" and not continues(last)
        # After "Assistant:" the model writes the space that its template would have.
        self._strip_space = self._fresh and not self._vocabulary.decode(prompt.token_ids[-2:])[-1:].isspace()

    @property
    def opens_in_reasoning(self) -> bool:
        return self._written == self._template.reply_format.reasoning.start

    def new_choice(self) -> ChoiceState:
        tools, raw = [tool.name for tool in self._request.tool_use.tools], self._request.messages[-1].role == "raw"
        reply_format = None if raw and not tools else self._template.reply_format
        before = () if self._fresh else self._prompt.token_ids
        return ChoiceState(
            Detokenizer(self._vocabulary, before, reply_format.markers if reply_format else ()),
            ReplySplitter(self._sampling.stop, reply_format, tools, self._written, self._strip_space),
        )

    def constraint(self) -> GrammarConstraint | None:
        use, shape = self._request.tool_use, self._request.grammar or self._request.schema
        if shape is None and not use.required and not any(tool.strict for tool in use.tools):
            return None
        if continues(self._request.messages[-1]) and not self._written:
            message = "A schema or a forced tool call binds a whole answer, so the last message cannot begin one."
            raise InvalidRequestError(message, param="messages")
        reply_format = self._template.reply_format
        # A template that has closed the reasoning itself has turned it off.
        closed = self._vocabulary.decode(self._prompt.token_ids[-8:]).rstrip().endswith(reply_format.reasoning.end)
        may_reason = self._template.may_reason and not closed
        return GrammarWriter(self._vocabulary, reply_format).constraint(
            shape, use, self._sampling.stop_token_ids, may_reason, self.opens_in_reasoning
        )
