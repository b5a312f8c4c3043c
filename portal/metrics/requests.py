"""What this web process has served since it started."""

import os
import time
from collections.abc import Callable, Iterable

from django.http import HttpRequest, HttpResponseBase
from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.multiprocess import MultiProcessCollector

from agents.protocol import URL_PREFIX

OF_THIS_PROCESS = CollectorRegistry()
ProcessCollector(registry=OF_THIS_PROCESS)
_SECONDS = Histogram(
    "gpuyard_http_request_seconds",
    "The time until a reply begins.",
    ["area", "status"],
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2.5, 10),
    registry=OF_THIS_PROCESS,
)
_AREAS = {URL_PREFIX: "agents", "/api/": "api", "/gateway/": "gateway", "/static/": "static", "/metrics": "metrics"}
_Handler = Callable[[HttpRequest], HttpResponseBase]


def request_metrics() -> Iterable[Metric]:
    """Processes that share a port are summed, since a scrape reaches any one of them."""
    shares_port = "PROMETHEUS_MULTIPROC_DIR" in os.environ
    return (MultiProcessCollector(None) if shares_port else OF_THIS_PROCESS).collect()


def count_requests(handle: _Handler) -> _Handler:
    def timed(request: HttpRequest) -> HttpResponseBase:
        began = time.monotonic()
        response = handle(request)
        area = next((area for prefix, area in _AREAS.items() if request.path.startswith(prefix)), "pages")
        _SECONDS.labels(area, f"{response.status_code // 100}xx").observe(time.monotonic() - began)
        return response

    return timed
