"""/health and /metrics."""

from collections.abc import Iterator

from fastapi import APIRouter, Request, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from triptych.generation import Generation
from triptych.streams.stream import Stream
from triptych.web import wire

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

router = APIRouter()


@router.get("/health")
@router.head("/health", include_in_schema=False)
async def health(request: Request) -> Response:
    """Open to all, so it names no model. A model that is still loading is healthy; one that failed is not."""
    generation: Generation = request.app.state.generation
    state = generation.directory.status(generation.catalog.roles["chat_model"]).state
    if state == "unloaded" and (other := generation.warmed_instead):  # or whoever waits for "ready" would hang
        state = "loading" if (own := generation.directory.status(other).state) == "failed" else own
    well = state != "failed" and not generation.admission.closed
    return wire.json_response({"status": "ok" if well else "error", "chat_model": state}, 200 if well else 503)


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})


class Metrics(Collector):
    """Counts every door's requests, since it listens to the generation module and not to HTTP."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self.registry = registry = CollectorRegistry()
        self._requests = Counter("triptych_requests", "Requests that ended", ["outcome"], registry=registry)
        self._errors = Counter("triptych_errors", "Requests that failed", ["status"], registry=registry)
        self._prompt = Counter("triptych_prompt_tokens", "Prompt tokens of finished requests", registry=registry)
        self._cached = Counter("triptych_cached_tokens", "Those that hit the prefix cache", registry=registry)
        self._written = Counter("triptych_completion_tokens", "Tokens that they generated", registry=registry)
        self._first = Histogram(
            "triptych_time_to_first_token_seconds", "Queue included", buckets=SECONDS, registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)
        generation.admission.observers.append(self._observe)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        queue = GaugeMetricFamily(
            "triptych_queue_length", "Requests waiting for a place in the batch", labels=["model"]
        )
        batch = GaugeMetricFamily("triptych_batch_size", "Sequences being generated", labels=["model"])
        for model in self._generation.directory.models(with_cached=False):
            queue.add_metric([model.id], model.waiting)
            batch.add_metric([model.id], model.running)
        yield from (queue, batch)
        yield GaugeMetricFamily("triptych_requests_in_progress", "At any stage", len(self._generation.admission))

    def _observe(self, stream: Stream) -> None:
        self._requests.labels("failed" if stream.error else "cancelled" if stream.cancelled else "finished").inc()
        if stream.error:
            self._errors.labels(stream.error.status).inc()
        if summary := stream.summary:
            self._prompt.inc(summary.usage.prompt_tokens)
            self._cached.inc(summary.usage.cached_tokens)
            self._written.inc(summary.usage.completion_tokens)
            if summary.usage.prompt_tokens and summary.usage.completion_tokens:
                self._first.observe(summary.stats.time_to_first_token_ms / 1000)
