import gzip
import json
import zlib

import pytest

from tests.support.routes import without_models
from triptych.web.compression import MOST_FRAMES, PIECE, zstd

PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}
# The padding comes first, so a body that lost any piece is no longer JSON.
BODY = json.dumps({"metadata": {"padding": "a" * 2 * PIECE}, "input": "Hi"}).encode()


@pytest.fixture(scope="module")
def http():
    with without_models(max_json_mb=1) as client:
        yield client


def post(http, content, encoding):
    response = http.post("/v1/responses", content=content, headers={"Content-Encoding": encoding})
    return response.status_code, response.json()["error"]["message"]


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_compressed_body_is_read_within_the_same_limit(http, encoding):
    pack = PACKERS[encoding]
    assert post(http, pack(BODY), encoding.upper())[0] == 202
    assert post(http, pack(BODY[:PIECE]) + pack(BODY[PIECE:]), encoding)[0] == 202
    assert post(http, pack(bytes(10**7)), encoding) == (413, "The body is over the limit of 1 MB.")
    for broken in (BODY, pack(BODY)[:-5], pack(BODY) + b"trailing", b""):
        status, message = post(http, broken, encoding)
        assert (status, message.startswith(f"The body is not valid {encoding}")) == (400, True)


def test_empty_frames_cannot_go_on_for_ever(http):
    assert "frames" in post(http, gzip.compress(b"") * (MOST_FRAMES + 1), "gzip")[1]


def test_other_encodings(http):
    assert [post(http, BODY, encoding)[0] for encoding in ("identity", "UTF-8", "br")] == [202, 202, 415]
