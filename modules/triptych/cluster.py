"""The API as replicas under Ray Serve, which does all the routing, scaling and restarting.

serve run triptych.cluster:build min_replicas=2 max_replicas=8 gpus=0.5 chat_model=...
"""

from typing import Any

from ray import serve
from starlette.types import ASGIApp

from triptych.generation import Generation
from triptych.protocols.offered import offered_protocols
from triptych.serving.stored_responses import MemoryStore
from triptych.settings import Settings, read_settings
from triptych.web.app import Api, routes_of
from triptych.web.auth import Keys, refuse_guessable_key
from triptych.web.guard import Guard
from triptych.web.root_path import refuse_ambiguous


def build(arguments: dict[str, Any]) -> Any:
    """Takes `min_replicas`, `max_replicas`, `target_requests`, `cpus` and `gpus`, and any of Triptych's settings."""
    values = dict(arguments)
    fewest = int(values.pop("min_replicas", 1))
    scaling = {
        "min_replicas": fewest,
        "max_replicas": int(values.pop("max_replicas", max(1, fewest))),
        "target_ongoing_requests": int(values.pop("target_requests", 16)),
    }
    resources = {"num_cpus": float(values.pop("cpus", 1)), "num_gpus": float(values.pop("gpus", 0))}
    # A cluster counts as public wherever its proxy listens, so callers can name only the models that it offers.
    settings = read_settings(**values | {"host": "0.0.0.0"})
    refuse_guessable_key(settings)
    refuse_ambiguous(settings.prefix, routes_of(offered_protocols(settings)))  # here, and not in every replica
    store = serve.deployment(MemoryStore, name="responses", ray_actor_options={"num_cpus": 0}, max_ongoing_requests=64)
    replicas = serve.deployment(
        _Replica,
        name="api",
        autoscaling_config=scaling,
        ray_actor_options=resources,
        max_ongoing_requests=settings.max_queue,
        health_check_period_s=3,
    )
    return replicas.bind(settings, store.bind())


class _SharedStore:
    """One store for all replicas, so that `previous_response_id` works whichever gets the request."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def put(self, client: str, response_id: str, record: bytes) -> None:
        self._handle.put.remote(client, response_id, record).result()

    def get(self, client: str, response_id: str) -> bytes | None:
        return self._handle.get.remote(client, response_id).result()

    def delete(self, client: str, response_id: str) -> bool:
        return self._handle.delete.remote(client, response_id).result()


@serve.ingress()
class _Replica:
    def __init__(self, settings: Settings, store: Any) -> None:
        self._generation = Generation(settings)
        self._generation.warm_up("chat_model")  # Serve sends no requests until this returns
        self._store = _SharedStore(store)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        settings = self._generation.settings
        return Guard(settings, Api(self._generation, offered_protocols(settings), self._store), Keys(settings))

    def check_health(self) -> None:
        status = self._generation.directory.status(self._generation.catalog.roles["chat_model"])
        if status.state == "failed":
            raise RuntimeError(status.detail)
