"""A chat request as a prompt that fits the model's context."""

import math
from dataclasses import dataclass, replace
from functools import partial

from triptych.backends.local.encoder_prompts import SourcePrompts
from triptych.errors import ContextLengthError, InvalidRequestError
from triptych.models.audio_input import AudioInput
from triptych.models.media_prompt import Expander, with_media
from triptych.models.vision import PicturePreparer
from triptych.text.json_prompt import asking_for_json
from triptych.text.templates import ChatTemplate, continues
from triptych.text.turns import Turns
from triptych.text.vocabulary import Vocabulary
from triptych.types import ChatRequest, Message, Prompt


@dataclass(frozen=True)
class Prompter:
    vocabulary: Vocabulary
    template: ChatTemplate
    pictures: PicturePreparer | None
    sources: SourcePrompts | None = None
    audio_input: AudioInput | None = None
    salt: str = ""  # its caller's, for whatever is cached

    def fit(self, request: ChatRequest, context: int | None = None) -> tuple[Prompt, int]:
        """The prompt, and how many of the oldest messages after the system prompt it leaves out."""
        if not request.drop_old_turns:
            return self._prompt(request, request.messages), 0
        latest: tuple[tuple[Message, ...], Prompt] | None = None  # usually the one that is chosen

        def count(messages: tuple[Message, ...]) -> float:
            nonlocal latest
            try:
                latest = messages, self._prompt(request, messages)
            except ContextLengthError:
                return math.inf
            return latest[1].length

        cut = Turns(request.messages).cut_to_fit(
            count, context or self.vocabulary.context_length, request.options.get("max_tokens")
        )
        prompt = latest[1] if latest and latest[0] == cut.messages else self._prompt(request, cut.messages)
        return prompt, cut.left_out

    def _characters(self, message: Message) -> int:
        """Of all that the template may write."""
        calls = [text for call in message.tool_calls for text in (call.id, call.name, call.arguments)]
        reasoning = message.reasoning if self.template.reads_reasoning else None
        return sum(len(text or "") for text in (message.text, message.name, message.tool_call_id, reasoning, *calls))

    def _prompt(self, request: ChatRequest, messages: tuple[Message, ...]) -> Prompt:
        vocabulary = self.vocabulary
        messages = asking_for_json(replace(request, messages=messages), vocabulary.context_length).messages
        tools = request.tool_use.tools
        extras = len(str((tools, request.template_arguments, request.documents, tools and request.schema)))
        vocabulary.check_size(extras + sum(map(self._characters, messages)))
        pictures = [picture for each in messages for picture in each.pictures]
        if pictures and not self.pictures:
            raise InvalidRequestError("This model cannot see pictures.", param="model")
        begun: list[int] = []
        if self.sources and continues(messages[-1]) and len(messages) > 1:  # it is the decoder that goes on
            messages, begun = messages[:-1], vocabulary.encode_plainly(messages[-1].text)
        ids = self.template.encode(
            list(messages),
            tools,
            request.template_arguments,
            effort=request.reasoning_effort,
            documents=request.documents,
            schema=request.schema,
        )
        if not ids:
            raise InvalidRequestError("'messages' come to an empty prompt.", param="messages")
        self._require_known([*ids, *begun])
        if self.sources:
            return self.sources.prompt(self.sources.framed(ids), "messages", begun)
        return self._with_media(ids, messages) if self.pictures or self.audio_input else Prompt(tuple(ids))

    def _require_known(self, ids: list[int]) -> None:
        """A tokenizer may have more tokens than its model. To look one up on a GPU would break every model there."""
        replaced = (self.pictures and self.pictures.placeholder, self.audio_input and self.audio_input.slot_token)
        if unknown := [each for each in ids if each >= self.vocabulary.size and each not in replaced]:
            message = f"'messages' hold {self.vocabulary.decode(unknown[:1])!r}, a token that this model does not have."
            raise InvalidRequestError(message, param="messages")

    def _with_media(self, ids: list[int], messages: tuple[Message, ...]) -> Prompt:
        vocabulary, control = self.vocabulary, set(self.vocabulary.added.values())
        media: dict[int, list[Expander]] = {}
        if eyes := self.pictures:
            control.add(eyes.slot_token)
            pictures = (replace(part, salt=self.salt) for each in messages for part in each.pictures)
            media[eyes.placeholder] = [partial(eyes.expand, picture) for picture in pictures]
        if audio_input := self.audio_input:
            control |= {audio_input.slot_token, *audio_input.opening, *audio_input.closing}
            media[audio_input.slot_token] = [
                partial(audio_input.expand, part) for each in messages for part in each.recordings
            ]
        for placeholder, expanders in media.items():
            if ids.count(placeholder) != len(expanders):
                what = "a recording" if audio_input and placeholder == audio_input.slot_token else "a picture"
                raise InvalidRequestError(
                    f"This model's chat template has no place for {what} there.", param="messages"
                )
        return with_media(
            ids,
            {placeholder: iter(expanders) for placeholder, expanders in media.items()},
            control,
            lambda text: vocabulary.encode_plainly(vocabulary.decode(text)),
            vocabulary.context_length,
        )
