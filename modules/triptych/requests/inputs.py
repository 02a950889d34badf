"""What several kinds of request take: the name of a model or a voice, and texts or token ids."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from triptych.requests.body import Body
from triptych.requests.constraints import ONE_PARAM, Array, by_shape
from triptych.requests.refusals import fault
from triptych.requests.sampling_options import TokenId

TEXTS_OR_IDS = "must be a text, an array of token ids, or an array of either"


class CustomVoice(Body):
    id: str


def _listed(value: Any) -> Any:
    if isinstance(value, list | tuple) and not value:
        raise fault("is empty")
    is_one = isinstance(value, str) or (isinstance(value, list | tuple) and isinstance(value[0], int))
    return [value] if is_one else value


Name = Annotated[str, AfterValidator(lambda name: name or "default")]
Voice = Annotated[str, by_shape(object=Annotated[CustomVoice, AfterValidator(lambda voice: voice.id)], other=Name)]
TextOrIds = Annotated[
    str | tuple[int, ...], by_shape(TEXTS_OR_IDS, text=str, array=Annotated[tuple[TokenId, ...], Array()])
]
TextsOrIds = Annotated[
    tuple[TextOrIds, ...],
    Array("max_messages"),
    BeforeValidator(_listed, json_schema_input_type=TextOrIds | list[TextOrIds]),
    ONE_PARAM,
]
