"""GPUyard's own health."""

import math
from collections.abc import Iterator
from datetime import datetime
from importlib.metadata import version

from django.db import connection
from django.db.models import Count, Min
from prometheus_client.core import GaugeMetricFamily
from redis import RedisError

from billing.reports.models import UnsummedCharge
from portal.metrics.families import gauge
from projects.notices.models import Notice
from projects.webhooks.models import Delivery, DeliveryState
from scheduler.alerts.kinds import Kind
from scheduler.alerts.models import Alert
from scheduler.control.models import Heartbeat
from scheduler.control.tick_times import latest_ticks
from scheduler.inventory import broker


def health_metrics(now: datetime) -> Iterator[GaugeMetricFamily]:
    yield gauge("build_info", "The server's version.", "version", {(version("gpuyard"),): 1})
    ages = {(part,): max((now - at).total_seconds(), 0) for part, at in Heartbeat.objects.values_list("name", "at")}
    yield gauge("heartbeat_age_seconds", "How long ago each part last did its work.", "part", ages)
    ticks = sorted(tick.took_s for tick in latest_ticks())
    took_s = {(percent,): ticks[math.ceil(len(ticks) * percent / 100) - 1] for percent in (50, 95, 100) if ticks}
    yield gauge("tick_seconds", "How long the latest 500 ticks took, with the database.", "percentile", took_s)
    yield gauge("redis_up", "Whether Redis answers this web process.", "", {(): _redis_answers()})
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_database_size(current_database())")
        yield gauge("database_size_bytes", "The size of the database.", "", {(): cursor.fetchone()[0]})

    pending = Delivery.objects.filter(state=DeliveryState.PENDING)
    backlogs = {
        ("webhooks",): pending.count(),
        ("mail",): Notice.objects.filter(mail_due_at__isnull=False).count(),
        ("report_sums",): UnsummedCharge.objects.count(),
    }
    yield gauge("backlog", "Items that wait for a chore.", "chore", backlogs)
    oldest = pending.aggregate(oldest=Min("created_at", default=now))["oldest"]
    age = {(): (now - oldest).total_seconds()}
    yield gauge("oldest_webhook_seconds", "The age of the oldest event that has yet to be delivered.", "", age)

    firing = Alert.objects.filter(resolved_at=None, fired_at__isnull=False).order_by().values_list("kind")
    counts = dict.fromkeys(Kind.values, 0) | dict(firing.annotate(Count("id")))
    yield gauge("alerts_firing", "The portal's own alerts.", "kind", {(kind,): count for kind, count in counts.items()})


def _redis_answers() -> bool:
    try:
        return bool(broker.connection().ping())
    except RedisError:
        return False
