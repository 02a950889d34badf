"""A request to read a text aloud."""

from typing import Annotated, Any

from pydantic import ValidationInfo, field_validator

from triptych.requests.body import Body
from triptych.requests.constraints import Range, Unsupported
from triptych.requests.inputs import Name, Voice
from triptych.requests.refusals import fault
from triptych.types import SpeechRequest


class SpeechBody(Body):
    instructions: Annotated[None, Unsupported(unless=("",), hint="a voice has one manner")] = None
    input: str
    voice: Voice = "default"
    speed: Annotated[float, Range(0.25, 4)] = 1.0
    model: Name = "default"

    def request(self) -> SpeechRequest:
        return SpeechRequest(self.input, self.voice, self.speed, self.model)

    @field_validator("input")
    @classmethod
    def _sayable(cls, text: str, info: ValidationInfo[Any]) -> str:
        if not text.strip():
            raise fault("is empty")
        if len(text) > (most := info.context.max_speech_characters):
            raise fault(f"has {len(text)} characters; the limit is {most}")
        return text
