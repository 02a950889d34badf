"""Texts to vectors."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from triptych.backends.local.encoder_backend import EncoderBackend, batches, counted
from triptych.backends.local.worker import Task
from triptych.errors import ContextLengthError, InvalidRequestError
from triptych.streams.stream import Stream
from triptych.types import Embedded, EmbeddingRequest, Usage

PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


class EmbeddingBackend(EncoderBackend):
    def __init__(self, model: Any) -> None:
        self._dimensions = len(model.encode("a", show_progress_bar=False))
        super().__init__(model)

    def embed(self, request: EmbeddingRequest, stream: Stream) -> None:
        if (request.dimensions or 0) > self._dimensions:
            raise InvalidRequestError(f"'dimensions' is at most {self._dimensions} here.", param="dimensions")
        if len({isinstance(each, str) for each in request.inputs}) > 1:
            request = replace(request, inputs=tuple(map(self._as_text, request.inputs)))
        lengths = [self._length(index, each, request) for index, each in counted(request.inputs, stream)]
        self.submit(self._work(request, lengths, stream), stream)

    def _length(self, index: int, given: str | tuple[int, ...], request: EmbeddingRequest) -> int:
        text = self._prompt(request) + given if isinstance(given, str) else ""
        if not isinstance(given, str):
            self._require_own(given, f"Input {index}", request)
        tokens = len(self._token_ids(text) if text else given)
        if request.truncate and text:
            return min(tokens, self._cut_length)
        if request.truncate and tokens > self.context_length:
            message = f"Input {index} has {tokens} ids; the limit is {self.context_length}, and only texts are cut."
            raise ContextLengthError(message, param="input")
        self._require_fit(f"Input {index}", text, tokens, "input")
        return tokens

    def _prompt(self, request: EmbeddingRequest) -> str:
        prompts = self._model.prompts
        names = (*PROMPT_NAMES.get(request.input_type or "", ()), self._model.default_prompt_name)
        return next((prompts[name] for name in names if prompts.get(name)), "")

    def _require_own(self, ids: tuple[int, ...], what: str, request: EmbeddingRequest | None = None) -> None:
        """Any id is some word to this model too. Its own stand in its frame, or else are how it spells their text."""
        frame = self._token_ids("")
        is_own = bool(ids) and callable(self._tokenizer) and max(ids) < len(self._tokenizer)
        if is_own and frame:
            is_own = {ids[0], ids[-1]} >= {frame[0], frame[-1]}
        elif is_own:
            is_own = tuple(self._token_ids(self._tokenizer.decode(ids))) == ids
        if not is_own:
            raise InvalidRequestError(
                f"{what} is not made of this model's tokens. Send text; in LangChain, set "
                "check_embedding_ctx_length=False.",
                param="input",
            )
        if request and request.input_type:
            raise InvalidRequestError("'input_type' applies to texts, not to token ids.", param="input_type")

    def _as_text(self, given: str | tuple[int, ...]) -> str:
        if isinstance(given, str):
            return given
        self._require_own(given, "An input")
        return self._tokenizer.decode(given, skip_special_tokens=True)

    def _work(self, request: EmbeddingRequest, lengths: list[int], stream: Stream) -> Task:
        vectors = np.empty((len(lengths), self._dimensions), np.float32)
        for number, batch in enumerate(batches(lengths, "Embedding", stream)):
            if number:
                yield
            vectors[batch] = self._vectors([request.inputs[index] for index in batch], request)
        if request.dimensions and request.dimensions < self._dimensions:
            vectors = vectors[:, : request.dimensions]
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        stream.put(Embedded(vectors))
        stream.finish(Usage(prompt_tokens=sum(lengths)))

    @torch.inference_mode()
    def _vectors(self, inputs: list[Any], request: EmbeddingRequest) -> np.ndarray:
        model = self._model
        if not isinstance(inputs[0], str):
            with self._counting:
                padded = self._tokenizer.pad({"input_ids": list(map(list, inputs))}, return_tensors="pt")
            return model(dict(padded.to(model.device)))["sentence_embedding"].float().cpu().numpy()
        encode = {"query": model.encode_query, "document": model.encode_document, None: model.encode}
        return encode[request.input_type](
            list(map(self._clipped, inputs)),
            prompt=self._prompt(request),
            batch_size=len(inputs),
            show_progress_bar=False,
            **self._limit(request.truncate),
        )
