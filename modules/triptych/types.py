"""What every layer shares: requests going in, events coming out."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    import numpy as np

Role = Literal["system", "user", "assistant", "tool", "raw"]
Detail = Literal["auto", "low", "high"]
FinishReason = Literal["stop", "length", "tool_calls", "cancelled"]
ModelKind = Literal["language", "transcription", "embedding", "reranking", "speech"]
Medium = Literal["text", "pictures", "video", "sound", "vectors", "scores"]

# The options that a caller set, checked, and named as the fields of `Sampling`.
Options = Mapping[str, Any]


@dataclass(frozen=True)
class Sampling:
    """How tokens are chosen, once the request's options are laid over the model's."""

    max_tokens: int
    min_tokens: int = 0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    repetition_window: int = 0  # how many of the last tokens that penalty looks at; 0 for all
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    no_repeat_ngram_size: int = 0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()  # as the answer's first token
    bad_words_ids: tuple[tuple[int, ...], ...] = ()  # runs of tokens that are never completed
    sequence_bias: tuple[tuple[tuple[int, ...], float], ...] = ()  # added to the token that would complete a run
    seed: int | None = None
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[int, ...] = ()
    top_logprobs: int | None = None  # None: no logprobs at all
    scored_tokens: tuple[int, ...] = ()  # whose logprobs are given, in place of the likeliest
    n: int = 1
    early_stop_threshold: float = 1.0
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False


@dataclass(frozen=True)
class Picture:
    """An image file that is known to be readable and within the limits. Pixels are decoded when needed."""

    data: bytes = field(repr=False)
    detail: Detail = "auto"
    page: int = 0  # of a TIFF file
    salt: str = ""  # its caller's, for what is cached of it


@dataclass(frozen=True)
class Recording:
    """An audio or video file that is known to be readable and within the limits."""

    data: bytes = field(repr=False)  # empty where only its words are kept
    seconds: float
    words: str | None = None  # if they are known already


@dataclass(frozen=True)
class Video:
    """A video file that is known to be readable and within the limits."""

    data: bytes = field(repr=False)
    seconds: float


@dataclass(frozen=True)
class Document:
    """A file whose kind is known. It is read only when a model needs it."""

    data: bytes = field(repr=False)
    name: str
    format: Literal["pdf", "word", "html", "table", "text"]
    note: str = ""  # what the sender says of it


MessagePart = str | Picture | Recording | Video | Document  # a back end gets the first three, as far as it takes them
OnePart = TypeVar("OnePart")


@dataclass(frozen=True)
class Passage:
    """What a model was shown of a document that did not fit."""

    file: str
    text: str
    page: int | None = None
    line: int | None = None  # where it begins, in a file of plain text

    @property
    def place(self) -> str:
        return f"page {self.page}" if self.page else f"line {self.line}" if self.line else ""


@dataclass(frozen=True)
class Grammar:
    """The texts that a model may write. A choice among texts is a regex."""

    syntax: Literal["regex", "lark", "gbnf"]
    definition: str

    @classmethod
    def one_of(cls, texts: Sequence[str]) -> Grammar:
        return cls("regex", "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text) for text in texts))


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]
    strict: bool = False
    input_grammar: Grammar | None = None  # binds the text of its one argument, `input`


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON

    def as_openai(self) -> dict[str, Any]:
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}


@dataclass(frozen=True)
class Message:
    role: Role
    parts: tuple[MessagePart, ...] = ()
    name: str | None = None
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def pictures(self) -> list[Picture]:
        return [part for part in self.parts if isinstance(part, Picture)]

    @property
    def recordings(self) -> list[Recording]:
        return [part for part in self.parts if isinstance(part, Recording)]


@dataclass(frozen=True)
class ToolUse:
    """The tools on offer, and what the model must do with them."""

    tools: tuple[Tool, ...] = ()
    required: bool = False
    only: str | None = None
    parallel: bool = True


@dataclass(frozen=True)
class ChatRequest:
    messages: tuple[Message, ...]
    model: str = "default"
    options: Options = field(default_factory=dict)
    tool_use: ToolUse = ToolUse()
    schema: Mapping[str, Any] | None = None
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    reasoning_effort: str | None = None
    voice: str | None = None  # speak the answer too
    fallback_options: Options = field(default_factory=dict)  # for where the model's config is silent
    drop_old_turns: bool = False  # to fit the context, instead of failing
    stated: frozenset[str] = frozenset()  # the fields that its body gave, so that "off" can overrule a default
    grammar: Grammar | None = None  # in place of a schema
    thinking_budget: int | None = None  # tokens, after which the reasoning is closed
    documents: tuple[Mapping[str, str], ...] = ()  # to answer from, each with its `text`
    effort_if_able: bool = False  # a model that does not reason drops the effort and the budget, instead of refusing
    voice_if_able: bool = False  # a voice that fails leaves the answer written, and is named in `Heading.voice_error`
    fallback_effort: str | None = None  # for a local model that reasons, where nothing else sets one
    shape_param: str = "response_format"  # the field that gave the schema or the grammar, for errors
    speed: float = 1.0  # of the voice
    live: bool = False  # the sound is played as it comes, so it must start soon and never run out
    labels: tuple[str, ...] = ()  # the answer is the likeliest of these, in place of any shape
    takes_samples: bool = False  # its reply can hold several, so a default `n` applies
    cache_salt: str | None = None
    tuned: bool | None = False  # whether the model knows its task, and so is told no labels or schema. None: maybe

    def parts_of(self, kind: type[OnePart]) -> list[OnePart]:
        return [part for message in self.messages for part in message.parts if isinstance(part, kind)]


@dataclass(frozen=True)
class CompletionRequest:
    prompts: tuple[str | tuple[int, ...], ...]
    model: str = "default"
    options: Options = field(default_factory=dict)
    schema: Mapping[str, Any] | None = None
    echo: bool = False
    finish_sentence: bool = False  # pass over an end token that comes in mid-sentence
    fallback_options: Options = field(default_factory=dict)
    stated: frozenset[str] = frozenset()
    grammar: Grammar | None = None
    suffix: str | None = None  # what follows the text that the model is to fill in
    shape_param: str = "response_format"  # the field that gave the schema or the grammar, for errors
    takes_samples: bool = False
    cache_salt: str | None = None


@dataclass(frozen=True)
class TranscriptionRequest:
    recording: Recording
    model: str = "default"
    language: str | None = None
    prompt: str | None = None
    options: Options = field(default_factory=dict)
    translate: bool = False  # into English
    word_times: bool = False
    live: bool = False  # someone waits in a call: it goes first, and needs no times
    draft: str = ""  # what it probably begins with. That changes the speed, and never the words
    likely_language: str | None = None  # for where the sound leaves it in doubt


@dataclass(frozen=True)
class SpeechRequest:
    text: str
    voice: str = "default"
    speed: float = 1.0
    model: str = "default"  # only a remote server has more than one way to speak


@dataclass(frozen=True)
class EmbeddingRequest:
    inputs: tuple[str | tuple[int, ...], ...]
    model: str = "default"
    dimensions: int | None = None
    truncate: bool = False  # a text that is too long, instead of failing
    input_type: Literal["query", "document"] | None = None  # which of the model's prompts goes before each text


@dataclass(frozen=True)
class RerankRequest:
    query: str
    documents: tuple[str, ...]
    model: str = "default"
    truncate: bool = True
    document_tokens: int | None = None  # the most that count of each


@dataclass(frozen=True)
class TokenizeRequest:
    text: str
    model: str = "default"
    framed: bool = False  # with the tokens that the tokenizer puts around a text
    plain: bool = False  # control tokens in the text stay text


@dataclass(frozen=True)
class MediaSpan:
    """The prompt positions that one piece of media fills, such as a picture or one tile of it."""

    start: int
    end: int
    digest: bytes
    inputs: Mapping[str, Any]  # the processor's tensors for this span alone
    medium: Medium = "pictures"

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in self.inputs.values())


@dataclass(frozen=True)
class Prompt:
    token_ids: tuple[int, ...]
    spans: tuple[MediaSpan, ...] = ()
    source: tuple[int, ...] = ()  # what an encoder reads, in a model that has one

    @property
    def length(self) -> int:
        """As its caller counts it."""
        return len(self.source or self.token_ids)


@dataclass(frozen=True)
class TokenLogprob:
    """A token under the model's own distribution. A prompt's first token has no `logprob`."""

    token: str
    bytes: bytes
    logprob: float | None
    top: tuple[TokenLogprob, ...] = ()


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(frozen=True)
class Stats:
    """Times include the wait in the queue; the rate is that of the tokens after the first."""

    time_to_first_token_ms: float = 0.0
    total_time_ms: float = 0.0
    tokens_per_second: float = 0.0


@dataclass(frozen=True)
class TextDelta:
    index: int
    text: str
    logprobs: tuple[TokenLogprob, ...] = ()


@dataclass(frozen=True)
class ReasoningDelta:
    index: int
    text: str


@dataclass(frozen=True)
class CallDelta:
    """More of a call's JSON arguments. A call is one or more of these, then its `ToolCalled`, with nothing between."""

    index: int
    position: int  # among this choice's calls
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ToolCalled:
    """The pieces of a call, joined. Where the choice then ends for its length, the arguments may be cut short."""

    index: int
    position: int
    call: ToolCall


@dataclass(frozen=True)
class Labelled:
    index: int
    probabilities: Mapping[str, float]  # of each label, the likeliest first
    total: float | None = None  # the probability that the model gave all labels together, before they were scaled to 1


@dataclass(frozen=True)
class Step:
    """A tool call that was run."""

    name: str
    arguments: str  # JSON
    result: str  # as the model got it
    failed: bool = False


@dataclass(frozen=True)
class Stepped:
    """The answer so far was a call for tools, and begins anew after their results."""

    steps: tuple[Step, ...]
    messages: tuple[dict[str, Any], ...]  # the calls and their results, in OpenAI's form


@dataclass(frozen=True)
class Finished:
    """The last event of one choice."""

    index: int
    reason: FinishReason
    stop: str | None = None  # the stop string that ended it


@dataclass(frozen=True)
class Word:
    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Segment:
    """A stretch of a transcript, timed in seconds from the start of the recording."""

    start: float
    end: float
    text: str
    language: str
    words: tuple[Word, ...] = ()
    tokens: tuple[int, ...] = field(default=(), repr=False)
    temperature: float = field(default=0.0, repr=False)
    mean_logprob: float = field(default=0.0, repr=False)
    no_speech_probability: float = field(default=0.0, repr=False)


@dataclass(frozen=True)
class AudioDelta:
    pcm: bytes = field(repr=False)  # 16-bit mono at 24 kHz
    span: tuple[int, int] | None = None  # the characters of the answer that it says, or says part of


@dataclass(frozen=True)
class Embedded:
    vectors: np.ndarray  # [inputs, dimensions]


@dataclass(frozen=True)
class Reranked:
    scores: tuple[float, ...]  # in the documents' order


@dataclass(frozen=True)
class Downloaded:
    """How far the weights of one repository have come, in bytes."""

    source: str
    done: int
    total: int


@dataclass(frozen=True)
class Summary:
    """The last event of a stream."""

    usage: Usage
    stats: Stats


ChoiceEvent = TextDelta | ReasoningDelta | CallDelta | ToolCalled | Labelled | Finished
Event = ChoiceEvent | Stepped | Segment | AudioDelta | Embedded | Reranked | Downloaded | Summary


@dataclass(frozen=True)
class Capabilities:
    """What Triptych can do with a model, which may be less than it was trained for."""

    accepts: frozenset[Medium]
    emits: frozenset[Medium]
    tools: bool = False
    reasoning: bool = False  # which comes apart from the answer
    infill: bool = False

    @classmethod
    def of_language_model(
        cls, *, sees: bool, tools: bool, reasoning: bool, hears: bool = False, speaks: bool = False
    ) -> Capabilities:
        accepts: dict[Medium, bool] = {"text": True, "pictures": sees, "video": sees, "sound": hears}
        emits: frozenset[Medium] = frozenset(["text", "sound"] if speaks else ["text"])
        return cls(frozenset(medium for medium, takes in accepts.items() if takes), emits, tools, reasoning)


@dataclass(frozen=True)
class ModelStatus:
    id: str
    kind: ModelKind
    state: Literal["unloaded", "downloading", "loading", "ready", "failed"]
    detail: str = ""  # progress, or why it failed, in words
    runner: str | None = None
    context_length: int | None = None
    running: int = 0  # sequences in the batch
    waiting: int = 0  # requests in the queue
    capabilities: Capabilities | None = None  # None where they are not known yet
    quantization: str | None = None  # what a loaded language model got: "none", "int8" and so on


@dataclass(frozen=True)
class Fingerprint:
    """What decides a model's answers, besides the request."""

    model: str  # a digest of its weights, their precision, its template and its configured defaults
    helpers: str = ""  # a digest of the models that read attachments for it, or speak for it
    sets_sampling: bool = False  # its table in --config does


@dataclass(frozen=True)
class Tokenized:
    token_ids: Sequence[int]
    pieces: Sequence[bytes]  # of each token, if they were asked for
    context_length: int | None


@dataclass(frozen=True)
class PromptView:
    """A chat exactly as the model would read it."""

    text: str
    tokens: int
    context_length: int
    token_ids: tuple[int, ...] = field(default=(), repr=False)
