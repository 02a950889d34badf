"""The guards under Ray Serve, which has prefixes and sockets of its own."""

import pytest

from tests.support.apps import CHAT, App, free_port
from tests.support.proxies import proxied
from tests.web.test_sockets import BEARER, KEY, handshake

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def cluster():
    import ray
    from ray import serve

    port = free_port()
    ray.init(num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=200 << 20)
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        yield App(f"http://127.0.0.1:{port}", KEY)
    finally:
        serve.shutdown()
        ray.shutdown()


@pytest.mark.parametrize(
    ("settings", "route_prefix", "kinds"), [({"root_path": "/ai"}, "/", ["stripping"]), ({}, "/ai", [])]
)
def test_our_prefix_or_rays(cluster, settings, route_prefix, kinds):
    from ray import serve

    from triptych.cluster import build

    serve.run(build({"chat_model": CHAT, "device": "cpu", "api_key": KEY} | settings), route_prefix=route_prefix)
    assert handshake(cluster, "/ai/v1/realtime").status_code in (401, 403)
    for kind in ("keeping", *kinds):
        with proxied(cluster, kind) as outside:
            assert outside.http.get("/v1/models").status_code == 401
            assert outside.http.get("/health").status_code == 200
            assert outside.http.get("/v1/openapi.json", headers=BEARER).json()["servers"] == [{"url": "/ai"}]
            assert outside.chat().choices[0].message.content
            assert list(outside.chat(stream=True))[-1].choices[0].finish_reason
