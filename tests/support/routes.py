"""The API alone, for tests of what happens before a request reaches a model."""

from contextlib import contextmanager

import pytest
from starlette.testclient import TestClient

from tests.support.apps import SMALL
from triptych.errors import TriptychError
from triptych.generation import Generation
from triptych.protocols.offered import offered_protocols
from triptych.settings import read_settings
from triptych.web.app import Api


class Accepted(TriptychError):
    status = 202


@contextmanager
def without_models(**settings):
    """A client, whose good requests get a 202."""

    def accept(*_):
        raise Accepted("The request is good.")

    generation = Generation(read_settings(**SMALL | settings))
    with pytest.MonkeyPatch.context() as patch:
        for method in ("chat", "complete", "transcribe", "speak", "embed", "rerank", "view_prompt"):
            patch.setattr(generation, method, accept)
        yield TestClient(Api(generation, offered_protocols(generation.settings)))
