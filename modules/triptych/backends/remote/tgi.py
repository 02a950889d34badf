"""A model on Text Generation Inference: its own stream for completions, and its Messages API for chat."""

from typing import Any

import httpx2

from triptych.backends.remote.chunk_reader import ChunkReader
from triptych.backends.remote.openai_compatible import OpenAIBackend
from triptych.backends.remote.payloads import refuse_unless_idle, shape_fields, unsupported
from triptych.backends.remote.peers import PEERS
from triptych.streams.stream import Stream
from triptych.types import ChatRequest, CompletionRequest, TextDelta

TGI = PEERS["tgi"]
SAME_NAMES = ("top_k", "repetition_penalty", "frequency_penalty")


class TgiBackend(OpenAIBackend):
    def complete(self, request: CompletionRequest, stream: Stream) -> None:
        prompt, *others = request.prompts
        if others or not isinstance(prompt, str):
            raise unsupported("several prompts, or token ids")
        if request.suffix:
            raise unsupported("suffix", "suffix")
        if request.cache_salt:
            raise unsupported("cache_salt", "cache_salt")
        scored = request.options.get("top_logprobs") is not None
        if request.finish_sentence or (request.echo and scored):
            raise unsupported("judge_sent_end, or logprobs of a prompt")
        body = {"inputs": prompt, "parameters": _parameters(request), "stream": True}
        reader = ChunkReader(stream, 1, request.options.get("stop", ()))

        async def read(response: httpx2.Response) -> None:
            if request.echo:
                stream.put(TextDelta(0, prompt))
            async for event in self._transport.events(response):
                if not reader.read(_as_chunk(event, scored)):
                    break
            reader.close()

        # The root route streams too, and is the only one that Hugging Face's hosted endpoints all have.
        self._transport.start("", stream, read, json=body)

    def _chat_body(self, request: ChatRequest) -> dict[str, Any]:
        """It takes only a top_p between 0 and 1, and a seed with no sign."""
        body = super()._chat_body(request)
        if not 0 < (top_p := body.get("top_p", 0.5)) < 1:
            del body["top_p"]
            body |= {} if top_p else {"temperature": 0}
        return body | ({"seed": body["seed"] % 2**64} if "seed" in body else {})


def _parameters(request: CompletionRequest) -> dict[str, Any]:
    options = dict(request.options)
    temperature, top_p = options.pop("temperature", 1.0), options.pop("top_p", 1.0)
    parameters = {name: options.pop(name, None) or None for name in SAME_NAMES} | {
        "details": True,
        "do_sample": temperature > 0 and top_p > 0,
        "max_new_tokens": options.pop("max_tokens", None),
        "stop": list(options.pop("stop", ())[: TGI.most_stops]),
        "top_n_tokens": options.pop("top_logprobs", None) or None,
        "seed": options.pop("seed") % 2**64 if "seed" in options else None,
        "grammar": shape_fields(request, TGI).get("response_format"),
    }
    if parameters["do_sample"]:  # it refuses a temperature of 0 and a top_p of 1
        parameters |= {"temperature": temperature, "top_p": top_p if top_p < 1 else None}
    else:
        parameters["top_k"] = None  # which would turn sampling back on
    refuse_unless_idle(options)
    return {name: value for name, value in parameters.items() if value is not None}


def _as_chunk(event: dict[str, Any], scored: bool) -> dict[str, Any]:
    token, details = event["token"], event.get("details")
    choice: dict[str, Any] = {"text": "" if token["special"] else token["text"]}
    if scored and not token["special"]:
        top = [{"token": each["text"], "logprob": each["logprob"]} for each in event.get("top_tokens") or ()]
        choice["logprobs"] = {"content": [{"token": token["text"], "logprob": token["logprob"], "top_logprobs": top}]}
    if not details:
        return {"choices": [choice]}
    usage = {"prompt_tokens": details.get("input_length"), "completion_tokens": details["generated_tokens"]}
    return {"choices": [choice | {"finish_reason": details["finish_reason"]}], "usage": usage}
