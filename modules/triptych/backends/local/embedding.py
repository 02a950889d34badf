"""Embeds texts in batches of like length."""

import threading

import numpy as np

from triptych.backends.local.worker import Task, TurnTakingBackend
from triptych.errors import ContextLengthError, InvalidRequestError
from triptych.models.embedder import Embedder
from triptych.streams.stream import Stream
from triptych.text.vocabulary import MOST_CHARACTERS_A_TOKEN
from triptych.types import Embedded, EmbeddingRequest, Usage

TOKENS_A_BATCH = 4096


class EmbeddingBackend(TurnTakingBackend):
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._encoding = threading.Lock()
        self.context_length: int = embedder.context_length
        super().__init__()

    def embed(self, request: EmbeddingRequest, stream: Stream) -> None:
        if (request.dimensions or 0) > self._embedder.dimensions:
            raise InvalidRequestError(f"'dimensions' is at most {self._embedder.dimensions} here.", param="dimensions")
        inputs = [self._token_ids(index, each, request.truncate) for index, each in enumerate(request.inputs)]
        self.submit(self._work(inputs, request.dimensions, stream), stream)

    def _token_ids(self, index: int, text: str | tuple[int, ...], truncate: bool) -> list[int]:
        if isinstance(text, str):
            longest = MOST_CHARACTERS_A_TOKEN * self.context_length
            cut = {"truncation": True, "max_length": self.context_length} if truncate else {}
            with self._encoding:
                ids = self._embedder.tokenizer.encode(text[:longest], verbose=False, **cut)
            too_long = len(text) > longest and not truncate
        else:
            ids, too_long = list(text), False
        if too_long or len(ids) > self.context_length:
            count = f"{len(text)} characters" if too_long else f"{len(ids)} tokens"
            message = (
                f"Input {index} has {count}, but the model's maximum context length is {self.context_length} tokens."
            )
            raise ContextLengthError(message, param="input")
        if not ids or max(ids) >= self._embedder.vocabulary_size:
            raise InvalidRequestError(f"Input {index} is not made of this model's tokens. Send text.", param="input")
        return ids

    def _work(self, inputs: list[list[int]], dimensions: int | None, stream: Stream) -> Task:
        vectors = np.empty((len(inputs), self._embedder.dimensions), np.float32)
        order = sorted(range(len(inputs)), key=lambda index: -len(inputs[index]))
        while order:
            count = max(1, TOKENS_A_BATCH // len(inputs[order[0]]))
            batch, order = order[:count], order[count:]
            vectors[batch] = self._embedder.embed([inputs[index] for index in batch]).numpy()
            if order:
                yield
        if dimensions and dimensions < vectors.shape[1]:
            vectors = vectors[:, :dimensions] / np.linalg.norm(vectors[:, :dimensions], axis=1, keepdims=True).clip(
                1e-12
            )
        stream.put(Embedded(vectors))
        stream.finish(Usage(prompt_tokens=sum(map(len, inputs))))
