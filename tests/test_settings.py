import pytest

from triptych.cli.flags import parse_settings
from triptych.errors import InvalidRequestError
from triptych.settings import read_settings


@pytest.mark.parametrize(
    ("given", "prefix"),
    [
        *((given, "/ai") for given in ("/ai", "ai", "/ai/", "ai/", "https://a.test:8443/ai/")),
        *((given, "") for given in ("", "/", "https://a.test")),
        ("/user/a.b@c/proxy/7860/", "/user/a.b@c/proxy/7860"),
    ],
)
def test_a_root_path_has_one_form(given, prefix):
    assert read_settings(root_path=given).prefix == prefix


@pytest.mark.parametrize("given", ["/a b", "/a//b", "/..", "/a?b", "/a#b", "/a%20b", "/é", '/"', "C:/ai", "ftp://a/b"])
def test_a_root_path_that_a_url_would_change_is_refused(given):
    with pytest.raises(InvalidRequestError, match="--root-path: must be a path such as /ai"):
        read_settings(root_path=given)


def test_an_empty_list_opens_nothing():
    settings = parse_settings(["--allow-models", "", "--enable-cors", ""])
    assert (settings.allow_models, settings.enable_cors) == ((), ())
    assert parse_settings(["--enable-cors"]).enable_cors == ("*",)
