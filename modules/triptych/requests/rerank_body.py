"""A request to put documents in the order of their relevance to a query, as Cohere and Jina take it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import model_validator

from triptych.requests.body import Body
from triptych.requests.constraints import Array, JsonObject, Unsupported, by_shape
from triptych.requests.inputs import Name
from triptych.requests.refusals import fault
from triptych.requests.sampling_options import Positive
from triptych.types import RerankRequest

_Candidate = Annotated[str | Mapping[str, Any], by_shape("must be a string or an object", text=str, object=JsonObject)]


class RerankBody(Body):
    max_chunks_per_doc: Annotated[None, Unsupported(unless=(1,), hint="split long documents yourself")] = None
    return_embeddings: Annotated[None, Unsupported(unless=(False,))] = None
    query: str
    documents: Annotated[tuple[_Candidate, ...], Array("max_messages")]
    rank_fields: Annotated[tuple[str, ...], Array(64)] = ("text",)
    model: Name = "default"
    top_n: Positive | None = None
    max_tokens_per_doc: Positive | None = None
    truncate: bool = True

    def request(self) -> RerankRequest:
        texts = tuple(map(self._text_of, self.documents))
        return RerankRequest(self.query, texts, self.model, self.truncate, self.max_tokens_per_doc)

    def best(self, scores: Sequence[float]) -> list[int]:
        """The indexes of the documents to return, in order."""
        return sorted(range(len(scores)), key=lambda index: -scores[index])[: self.top_n]

    def _text_of(self, document: str | Mapping[str, Any]) -> str:
        if isinstance(document, str):
            return document
        return "\n".join(str(document[name]) for name in self.rank_fields if document.get(name) is not None)

    @model_validator(mode="after")
    def _all_have_text(self) -> Self:
        if not self.query.strip():
            raise fault("is empty", "query")
        for at, document in enumerate(self.documents):
            if not isinstance(document, str) and all(document.get(name) is None for name in self.rank_fields):
                raise fault(f"has no {' or '.join(self.rank_fields)[:200] or 'field to rank by'}", f"documents[{at}]")
        return self
