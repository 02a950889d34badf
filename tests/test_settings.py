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


@pytest.mark.parametrize(
    ("flags", "variable"),
    [
        *((flags, None) for flags in ("--host 0.0.0.0", "--share", "--root-path /ai", "--fastchat-worker")),
        *(("", variable) for variable in ("SPACE_ID", "KAGGLE_KERNEL_RUN_TYPE", "FORWARDED_ALLOW_IPS")),
    ],
)
def test_where_others_can_reach_the_app_the_disk_cache_must_be_asked_for(flags, variable, monkeypatch):
    monkeypatch.delenv("TRIPTYCH_DISK_CACHE_GB")
    assert (read_settings().disk_cache_bytes, read_settings(disk_cache_gb=0).disk_cache_bytes) == (10e9, 0)
    if variable:
        monkeypatch.setenv(variable, "1")
    assert parse_settings(flags.split()).disk_cache_bytes == 0
    assert parse_settings([*flags.split(), "--disk-cache-gb", "1.5"]).disk_cache_bytes == 1.5e9


@pytest.mark.parametrize(
    ("given", "words"),
    [
        *(({"disk_cache_gb": size}, "--disk-cache-gb: ") for size in (-1, "inf", "nan")),
        ({"disk_cache_gb": 1, "prefix_cache_gb": 0}, "cannot apply with --prefix-cache-gb 0"),
        ({"disk_cache_gb": 1, "attn_implementation": "eager"}, "cannot apply with --attn-implementation"),
        *(({"home": path}, "test_settings.py is a file") for path in (__file__, f"{__file__}/below")),
        ({"home": ""}, "not empty"),
    ],
)
def test_storage_that_cannot_be_had_is_refused(given, words):
    with pytest.raises(InvalidRequestError, match=words):
        read_settings(**given)
