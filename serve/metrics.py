"""Prometheus metrics, summed over the workers. No label comes from a request."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from embed.system import timing

_SECONDS = [step * 10.0**power for power in range(-4, 2) for step in (1, 3)]

_requests = Counter("lookalike_requests", "Requests answered.", ["route", "status"])
_latency = Histogram("lookalike_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS)
_stages = Histogram("lookalike_stage_seconds", "Time in each stage.", ["stage"], buckets=_SECONDS)
_batches = Histogram("lookalike_batch_size", "Images a batch.", buckets=[2**n for n in range(7)])


def note_request(route: str, status: int, seconds: float) -> None:
    _requests.labels(route, status).inc()
    _latency.labels(route).observe(seconds)


def _note_stage(name: str, seconds: float, images: int) -> None:
    _stages.labels(name).observe(seconds)
    if name == "infer":
        _batches.observe(images)


timing.listeners.append(_note_stage)
_images = Gauge("lookalike_images", "Images in the collections.", multiprocess_mode="mostrecent")


def report(images: int) -> bytes:
    _images.set(images)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
