import ollama
import pytest

from tests.serving.conftest import saved  # noqa: F401


@pytest.fixture
def client(app):
    return ollama.Client(app.url)
