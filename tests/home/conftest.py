import pytest

from triptych.home.history import History


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "a home?#%20")
