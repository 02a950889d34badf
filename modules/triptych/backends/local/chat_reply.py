"""How the reply to one chat prompt is read, and what it is held to."""

from functools import partial

from triptych.backends.local.choices import ChoiceState
from triptych.backends.local.prompting import Prompter
from triptych.errors import InvalidRequestError
from triptych.text.grammars.grammar import GrammarConstraint, GrammarWriter
from triptych.text.reading.reply_splitter import Begun, ReplySplitter
from triptych.text.templates import continues
from triptych.text.vocabulary import Detokenizer
from triptych.types import ChatRequest, Prompt, Sampling, ToolUse

ENDING_TOKENS = 48  # of a prompt: enough to hold any marker, spelled out


class ChatReply:
    def __init__(self, prompter: Prompter, request: ChatRequest, prompt: Prompt, sampling: Sampling) -> None:
        self._vocabulary, self._template = prompter.vocabulary, prompter.template
        self._writer = partial(GrammarWriter, self._vocabulary, salt=prompter.salt)
        self._request, self._prompt, self._sampling = request, prompt, sampling
        last, reply_format = request.messages[-1], self._template.reply_format
        self._ending = self._vocabulary.decode(prompt.token_ids[-ENDING_TOKENS:])
        self._fresh = last.role != "raw" and not continues(last)
        self._is_unread = last.role == "raw" and not request.tool_use.tools  # so no reasoning is split off
        thought = self._template.begun_reasoning(last)
        self._amid_reasoning = bool(thought and thought.strip())
        self._begun: Begun = None
        if thought is not None or (
            not continues(last) and self._ending.rstrip().endswith(reply_format.reasoning.start)
        ):
            self._begun = "reasoning"
        elif continues(last) and not last.text.rstrip().endswith(reply_format.reasoning.end):
            self._begun = "answer"

    @property
    def opens_in_reasoning(self) -> bool:
        return self._begun == "reasoning"

    def new_choice(self) -> ChoiceState:
        tools, reply_format = self._request.tool_use.tools, None if self._is_unread else self._template.reply_format
        before = () if self._fresh else self._prompt.token_ids
        # After "Assistant:" the model writes the space that its template would have.
        strip_space = self._fresh and not self._ending[-1:].isspace()
        return ChoiceState(
            Detokenizer(self._vocabulary, before, self._template.markers if reply_format else ()),
            ReplySplitter(self._sampling.stop, reply_format, tools, self._begun, strip_space, self._amid_reasoning),
        )

    def constraint(self) -> GrammarConstraint | None:
        use, shape = self._request.tool_use, self._request.grammar or self._request.schema
        if shape is None and not use.required and not any(tool.strict or tool.input_grammar for tool in use.tools):
            return None
        if self._begun == "answer":
            return self._after_its_start()
        if self._is_unread:
            return self._writer().constraint(shape, use, self._sampling.stop_token_ids)
        may_reason = self._template.shows_reasoning and not self._template.closes(self._ending)
        return self._writer(self._template.reply_format).constraint(
            shape, use, self._sampling.stop_token_ids, may_reason, self.opens_in_reasoning
        )

    def _after_its_start(self) -> GrammarConstraint:
        """A shape binds the whole answer, with the part that the last message holds."""
        request, shape = self._request, self._request.grammar or self._request.schema
        if shape is None or request.tool_use.required:
            message = "A forced or strict tool call binds a whole answer, so the last message cannot begin one."
            raise InvalidRequestError(message, param="messages")
        start = request.messages[-1].text.rpartition(self._template.reply_format.reasoning.end)[2].lstrip()
        constraint = self._writer().constraint(shape, ToolUse(), self._sampling.stop_token_ids)
        if not constraint.accept(self._vocabulary.encode_plainly(start)):
            raise InvalidRequestError("The answer as it has begun does not fit the schema.", param="messages")
        return constraint
