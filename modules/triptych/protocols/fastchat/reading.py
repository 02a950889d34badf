"""What FastChat's front ends send to a worker."""

from collections.abc import Container
from dataclasses import replace
from typing import Annotated

from pydantic import SkipValidation

from triptych.requests import sampling_options as sampling
from triptych.requests.body import Body
from triptych.requests.completion_body import CompletionBody
from triptych.requests.constraints import Unsupported
from triptych.requests.embedding_body import EmbeddingInputs
from triptych.settings import Limits
from triptych.types import CompletionRequest


class WorkerPrompt(Body):
    prompt: str


class WorkerGeneration(WorkerPrompt):
    images: Annotated[None, Unsupported(unless=([],), hint="send pictures to /v1/chat/completions")] = None
    use_beam_search: Annotated[None, Unsupported(unless=(False,))] = None
    model: str | None = None
    echo: bool = True
    max_new_tokens: sampling.Count = 256
    temperature: sampling.Temperature | None = None
    top_p: sampling.Share | None = None
    top_k: sampling.TopK | None = None
    repetition_penalty: sampling.RepetitionPenalty | None = None
    presence_penalty: sampling.Penalty | None = None
    frequency_penalty: sampling.Penalty | None = None
    seed: sampling.Seed | None = None
    stop: sampling.StopStrings | None = None
    stop_token_ids: sampling.StopTokens | None = None
    logprobs: sampling.TopLogprobs | None = None
    judge_sent_end: bool = False
    stream_interval: sampling.Positive | None = None

    def request(self, configured: Container[str], limits: Limits) -> CompletionRequest:
        """The controller has routed it, so a model that is not `configured` is FastChat's name for the default."""
        renamed = {"model": self.model if self.model and self.model in configured else None}
        request = CompletionBody.read(vars(self) | renamed | {"max_tokens": self.max_new_tokens}, limits).request()
        return replace(request, finish_sentence=self.judge_sent_end)


class WorkerEmbedding(Body):
    input: EmbeddingInputs
    encoding_format: SkipValidation[str | None] = None  # all but "base64" means numbers
