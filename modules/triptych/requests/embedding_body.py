"""A request for the vectors of texts."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from triptych.requests.body import Body
from triptych.requests.inputs import Name, TextsOrIds
from triptych.requests.refusals import fault
from triptych.requests.sampling_options import Positive
from triptych.types import EmbeddingRequest

# NVIDIA's and Cohere's names too.
INPUT_TYPES: dict[str, Literal["query", "document"]] = {
    "query": "query",
    "search_query": "query",
    "document": "document",
    "passage": "document",
    "search_document": "document",
}


def _none_empty(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    if not all(inputs):
        raise fault("cannot be, or hold, an empty text")
    return inputs


EmbeddingInputs = Annotated[TextsOrIds, AfterValidator(_none_empty)]


class EmbeddingBody(Body):
    input: EmbeddingInputs
    model: Name = "default"
    dimensions: Positive | None = None
    input_type: Literal["query", "document", "passage", "search_query", "search_document"] | None = None
    truncate: bool = False

    def request(self) -> EmbeddingRequest:
        input_type = INPUT_TYPES.get(self.input_type or "")
        return EmbeddingRequest(self.input, self.model, self.dimensions, self.truncate, input_type)
