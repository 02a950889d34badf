from tests.ui.conftest import browser, visit  # noqa: F401
