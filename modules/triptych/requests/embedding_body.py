"""A request for the vectors of texts."""

from typing import Annotated, Any

from pydantic import AfterValidator

from triptych.requests.body import Body
from triptych.requests.inputs import Name, TextsOrIds
from triptych.requests.refusals import fault
from triptych.requests.sampling_options import Positive
from triptych.types import EmbeddingRequest


def _none_empty(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    if not all(inputs):
        raise fault("cannot be, or hold, an empty text")
    return inputs


EmbeddingInputs = Annotated[TextsOrIds, AfterValidator(_none_empty)]


class EmbeddingBody(Body):
    input: EmbeddingInputs
    model: Name = "default"
    dimensions: Positive | None = None

    def request(self) -> EmbeddingRequest:
        return EmbeddingRequest(self.input, self.model, self.dimensions)
