"""Scores documents against a query."""

import numpy as np

from triptych.backends.local.encoder_backend import EncoderBackend, batches, counted
from triptych.backends.local.worker import Task
from triptych.streams.stream import Stream
from triptych.types import Reranked, RerankRequest, Usage


class RerankingBackend(EncoderBackend):
    def rerank(self, request: RerankRequest, stream: Stream) -> None:
        query = len(self._token_ids(request.query)) + 1  # and the mark between the two
        documents, lengths = [], []
        for index, text in counted(request.documents, stream):
            documents.append(self._first_tokens(text, request.document_tokens))
            tokens = query + len(self._token_ids(documents[-1], framed=False))
            if not request.truncate:
                self._require_fit(f"With the query, document {index}", documents[-1], tokens, "documents")
            lengths.append(min(tokens, self._cut_length if request.truncate else tokens))
        self.submit(self._work(request, documents, lengths, stream), stream)

    def _first_tokens(self, text: str, count: int | None) -> str:
        if count is None or count >= self.context_length:
            return text
        with self._counting:
            encoded = self._tokenizer(self._clipped(text), add_special_tokens=False, verbose=False)
        return text[: encoded.token_to_chars(count - 1).end] if len(encoded.input_ids) > count else text

    def _work(self, request: RerankRequest, documents: list[str], lengths: list[int], stream: Stream) -> Task:
        scores, query = np.empty(len(documents), np.float32), self._clipped(request.query)
        for number, batch in enumerate(batches(lengths, "Reranking", stream)):
            if number:
                yield
            pairs = [(query, self._clipped(documents[index])) for index in batch]
            scores[batch] = self._model.predict(
                pairs, batch_size=len(batch), show_progress_bar=False, **self._limit(request.truncate)
            )
        stream.put(Reranked(tuple(scores.tolist())))
        stream.finish(Usage(prompt_tokens=sum(lengths)))
