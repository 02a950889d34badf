"""A session's settings as the protocol writes them, and what they ask of a call."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from triptych.flows.call.call_options import CallOptions, Forgetting, Manner, RecognitionOptions, TurnRules
from triptych.media.line_codecs import Coding
from triptych.requests.body import Body
from triptych.requests.constraints import (
    OBJECT_OR_EMPTY,
    ONE_PARAM,
    Array,
    Range,
    Refused,
    Unsupported,
    by_shape,
    by_type,
)
from triptych.requests.inputs import Name, Voice
from triptych.requests.refusals import UNKNOWN, fault
from triptych.requests.tools import ToolOptions
from triptych.requests.transcription_body import named_language

Json = dict[str, Any]
CODINGS: dict[str, Coding] = {"audio/pcm": "PCM_16", "audio/pcmu": "ULAW", "audio/pcma": "ALAW"}
EAGERNESS = {"low": (0.5, 8.0), "medium": (0.3, 4.0), "auto": (0.3, 4.0), "high": (0.2, 2.0)}  # least and most silence
MERGED = ("audio", "input", "output", "transcription")  # an update replaces any other object whole
# The beta protocol's fields, which would be passed over as unknown, and where they are now.
MOVED = {
    "modalities": "output_modalities",
    "voice": "audio.output.voice",
    "speed": "audio.output.speed",
    "input_audio_format": "audio.input.format",
    "output_audio_format": "audio.output.format",
    "input_audio_transcription": "audio.input.transcription",
    "input_audio_noise_reduction": "audio.input.noise_reduction",
    "turn_detection": "audio.input.turn_detection",
    "max_response_output_tokens": "max_output_tokens",
}
Milliseconds = Annotated[int, Range(0, 60_000)]


class SoundCoding(Body):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Annotated[int, Range(1)] | None = None

    @property
    def coding(self) -> Coding:
        return CODINGS[self.type]

    def described(self) -> Json:
        return {"type": self.type} | ({"rate": 24000} if self.type == "audio/pcm" else {})

    @model_validator(mode="after")
    def _has_its_own_rate(self) -> Self:
        if self.rate not in (None, own := self.described().get("rate", 8000)):
            raise fault(f"must be {own} for {self.type}", "rate")
        return self


class ServerVad(Body):
    type: Literal["server_vad"] = "server_vad"
    create_response: bool = True
    interrupt_response: bool = True
    threshold: Annotated[float, Range(0, 1)] = TurnRules.threshold
    prefix_padding_ms: Milliseconds = round(1000 * TurnRules.lead)
    silence_duration_ms: Milliseconds = round(1000 * TurnRules.silence)
    idle_timeout_ms: Annotated[int, Range(1, 3_600_000)] | None = None

    def rules(self) -> TurnRules:
        return TurnRules(
            silence=self.silence_duration_ms / 1000,
            lead=self.prefix_padding_ms / 1000,
            threshold=self.threshold,
            answers=self.create_response,
            interrupts=self.interrupt_response,
            idle=self.idle_timeout_ms and self.idle_timeout_ms / 1000,
        )


class SemanticVad(Body):
    type: Literal["semantic_vad"] = "semantic_vad"
    create_response: bool = True
    interrupt_response: bool = True
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"

    def rules(self) -> TurnRules:
        return TurnRules(*EAGERNESS[self.eagerness], answers=self.create_response, interrupts=self.interrupt_response)


class LiveTranscription(Body):
    model: Name = "default"
    language: str | None = None
    prompt: str | None = None
    keywords: Annotated[tuple[str, ...], Array(1000), ONE_PARAM] = ()
    languages: Annotated[None, Unsupported(unless=([],), hint="give one language, or none")] = None
    delay: Refused = None

    def recognition(self) -> RecognitionOptions:
        prompt = " ".join(filter(None, (self.prompt, ", ".join(self.keywords))))
        return RecognitionOptions(self.model, named_language(self.language or ""), prompt or None)


class NoiseReduction(Body):
    type: Literal["near_field", "far_field"] = "near_field"
    strength: Refused = None


class SoundIn(Body):
    format: SoundCoding = OBJECT_OR_EMPTY
    transcription: LiveTranscription | None = None
    noise_reduction: NoiseReduction | None = None
    turn_detection: (
        Annotated[ServerVad | SemanticVad, by_type("server_vad", server_vad=ServerVad, semantic_vad=SemanticVad)] | None
    ) = None


class SoundOut(Body):
    format: SoundCoding = OBJECT_OR_EMPTY
    voice: Voice = "default"
    speed: Annotated[float, Range(0.25, 4)] = 1.0


class SessionSound(Body):
    input: SoundIn = OBJECT_OR_EMPTY
    output: SoundOut = OBJECT_OR_EMPTY

    def described(self) -> Json:
        sides: dict[str, SoundIn | SoundOut] = {"input": self.input, "output": self.output}
        return {name: _as_json(side) | {"format": side.format.described()} for name, side in sides.items()}


def _as_json(value: Any) -> Any:
    return {name: _as_json(each) for name, each in value} if isinstance(value, Body) else value


class SessionReasoning(Body):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None


class TokenLimits(Body):
    post_instructions: Annotated[int, Range(1)] | None = None


class RetentionRatio(Body):
    type: Literal["retention_ratio"]
    retention_ratio: Annotated[float, Range(0, 1)]
    token_limits: TokenLimits = OBJECT_OR_EMPTY


def _not_empty(modalities: tuple[str, ...]) -> tuple[str, ...]:
    if not modalities:
        raise fault('must be ["audio"] or ["text"]')
    return modalities


class Answering(ToolOptions):
    """What a session sets for all its responses, and each may set for itself."""

    model: Name = "default"
    instructions: str = ""
    output_modalities: Annotated[
        tuple[Literal["text", "audio"], ...], Array(2), ONE_PARAM, AfterValidator(_not_empty)
    ] = ("audio",)
    max_output_tokens: Annotated[int | str, by_shape(text=Literal["inf"], other=Annotated[int, Range(1)])] = "inf"
    reasoning: SessionReasoning = OBJECT_OR_EMPTY
    audio: SessionSound = OBJECT_OR_EMPTY
    prompt: Annotated[None, Unsupported(hint="no prompts are stored here; send instructions")] = None
    temperature: Annotated[None, Unsupported(hint="set it under the model's defaults in --config")] = None

    @classmethod
    def prepare(cls, given: Json) -> Json:
        for name in sorted(MOVED.keys() & given.keys()):
            raise fault(f"is of the beta protocol, which is not served; it is now {MOVED[name]}", name, UNKNOWN)
        return given

    @property
    def modality(self) -> str:
        return "audio" if "audio" in self.output_modalities else "text"

    def manner(self) -> Manner:
        return Manner(
            model=self.model,
            instructions=self.instructions,
            voice=self.audio.output.voice if self.modality == "audio" else None,
            speed=self.audio.output.speed,
            tool_use=self.tool_use(),
            options={"max_tokens": self.max_output_tokens} if isinstance(self.max_output_tokens, int) else {},
            effort=self.reasoning.effort,
            stated=frozenset(self.model_fields_set),
        )


class CallSession(Answering):
    type: Literal["realtime", "transcription"] = "realtime"
    include: Annotated[None, Unsupported(unless=([],))] = None
    truncation: Annotated[str | RetentionRatio, by_shape(object=RetentionRatio, other=Literal["auto", "disabled"])] = (
        "auto"
    )

    def options(self) -> CallOptions:
        heard, truncation = self.audio.input, self.truncation
        recognition = replace(
            (heard.transcription or LiveTranscription()).recognition(), filters_rumble=bool(heard.noise_reduction)
        )
        forgetting = Forgetting() if truncation == "auto" else None
        if isinstance(truncation, RetentionRatio):
            forgetting = Forgetting(truncation.token_limits.post_instructions, truncation.retention_ratio)
        manner = self.manner() if self.type == "realtime" else None
        return CallOptions(
            heard.turn_detection.rules() if heard.turn_detection else None, recognition, manner, forgetting
        )

    def described(self, given: Mapping[str, Any]) -> Json:
        """With every default filled in. `given` is what it was read from."""
        audio = self.audio.described()
        if self.type == "transcription":
            return {"type": self.type, "object": "realtime.transcription_session", "audio": {"input": audio["input"]}}
        as_given: Json = {"tools": [], "tool_choice": "auto", "truncation": "auto", "tracing": None, "reasoning": None}
        return {name: given.get(name) or default for name, default in as_given.items()} | {
            "type": self.type,
            "object": "realtime.session",
            "model": self.model,
            "instructions": self.instructions,
            "output_modalities": [self.modality],
            "max_output_tokens": self.max_output_tokens,
            "parallel_tool_calls": self.parallel_tool_calls,
            "audio": audio,
        }


def merged(current: Mapping[str, Any], update: Mapping[str, Any]) -> Json:
    inner = {
        name: merged(current[name], value)
        for name, value in update.items()
        if name in MERGED and isinstance(value, dict) and isinstance(current.get(name), dict)
    }
    return {**current, **update, **inner}
