"""Autoscaling asks the core many times and waits on providers, so it has threads of its own."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial

from django.utils import timezone

from marketplace.quoting.forecasts import SHOWN_FOR
from marketplace.quoting.models import JobForecast
from portal.workers.outbox import start_once
from scheduler.scaling.asking import pools_with_requests, send_requests
from scheduler.scaling.controller import scale
from scheduler.scaling.models import NodePool

# However large the queue, deciding takes at most a fifth of the time.
_REST_PER_S = 4
_decider = ThreadPoolExecutor(1, thread_name_prefix="scaling")
_askers = ThreadPoolExecutor(8, thread_name_prefix="provider")
_next_round = 0.0


def start_scaling() -> None:
    if NodePool.objects.exists():
        _start_requests()
        if time.monotonic() >= _next_round:
            start_once("scaling", _round, _decider)


def likely_starts() -> dict[int, datetime]:
    fresh = JobForecast.objects.filter(made_at__gt=timezone.now() - SHOWN_FOR)
    return {job_id: start for job_id, start in fresh.values_list("job", "start_likely") if start}


def _round() -> None:
    global _next_round
    began = time.thread_time()
    scale(likely_starts)
    _next_round = time.monotonic() + _REST_PER_S * (time.thread_time() - began)
    _start_requests()


def _start_requests() -> None:
    for pool_id in pools_with_requests():
        start_once(f"provider:{pool_id}", partial(send_requests, pool_id), _askers)
