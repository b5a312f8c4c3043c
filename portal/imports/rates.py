"""A rate list. Rows that the rate card has already are passed over, so a list can be imported again."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django.utils import timezone

from billing.days import day_of, start_of
from billing.models import Meter, Rate
from billing.queries import rates_in_force
from billing.services import add_rates, rate_faults
from portal.imports.preview import Entry, Preview
from portal.imports.sheet import Column
from projects.actor import Actor
from projects.errors import Invalid, quoted, suggest
from scheduler.inventory.models import Cluster
from scheduler.jobs.models import Queue

COLUMNS = {
    "meter": Column("text", ("resource",)),
    "gpu_model": Column("text", ("model", "gpu", "gpu type")),
    "queue": Column("text"),
    "preemptible": Column("text", ("spot",)),
    "cluster": Column("text"),
    "price": Column("money", ("rate", "per hour", "price per hour", "hourly rate", "unit price"), required=True),
    "effective_from": Column("moment", ("from", "valid from", "start", "start date", "effective date", "date")),
    "effective_until": Column("moment", ("until", "valid until", "end", "end date")),
}
_METERS = {name: name for name in Meter.values} | {"memory": Meter.RAM.value, "network": Meter.EGRESS.value}
_SUMS = ("total", "totals", "subtotal", "grand total", "sum", "summe", "gesamt", "average")
_PREEMPTIBLE = {
    **dict.fromkeys(("yes", "y", "true", "1", "x", "ja", "wahr", "oui", "vrai"), True),
    **dict.fromkeys(("no", "n", "false", "0", "nein", "falsch", "non", "faux"), False),
    **dict.fromkeys(("", "any", "both"), None),
}


def import_rates(actor: Actor, preview: Preview, apply: bool) -> None:
    queues = list(Queue.objects.values_list("name", flat=True))
    clusters = list(Cluster.objects.values_list("name", flat=True))
    known, in_force = {_terms(rate) for rate in Rate.objects.all()}, {rate.scope: rate for rate in rates_in_force()}
    now, new = timezone.now(), dict[int, Rate]()
    first_lines: dict[object, int] = {}
    for line, given in preview.sheet.whole_rows():
        try:
            rate = _rate(given, queues, clusters, now)
        except Invalid as refusal:
            preview.refuse(line, refusal.errors)
            continue
        start = now if rate.effective_from == start_of(day_of(now)) else rate.effective_from  # Today means from now.
        if (first := first_lines.setdefault((rate.scope, start), line)) != line:
            preview.refuse(line, [("effective_from", f"This overlaps line {first}, which starts at the same time.")])
            continue
        present = in_force.get(rate.scope)
        is_present = present and rate.effective_from <= now and _terms(present)[:3] == _terms(rate)[:3]
        if is_present or _terms(rate) in known:
            preview.entries.append(Entry(line, "same", _values(rate)))
        else:
            rate.effective_from, new[line] = start, rate
    for (line, rate), faults in zip(new.items(), rate_faults(list(new.values())), strict=True):
        preview.refuse(line, [(column.replace("per_hour", "price"), cause) for column, cause in faults])
        if not faults:
            preview.entries.append(Entry(line, "changed" if rate.scope in in_force else "new", _values(rate)))
    if apply and preview.can_apply:
        add_rates(actor=actor, rates=list(new.values()))


def _rate(given: Mapping[str, Any], queues: Sequence[str], clusters: Sequence[str], now: datetime) -> Rate:
    meter, model, queue, kind = (given.get(name) or "" for name in ("meter", "gpu_model", "queue", "preemptible"))
    meter = meter.lower() or (Meter.GPU if model else "")
    if model.casefold().rstrip(":") in _SUMS:
        raise Invalid("This row is a sum, and not a rate. Delete it.", field="gpu_model")
    if meter not in _METERS:
        raise Invalid(f"{quoted(meter)} is not a meter. {suggest(meter, Meter.values)}", field="meter")
    if queue and queue.lower() not in queues:
        raise Invalid(f"There is no queue {quoted(queue)}. {suggest(queue, queues)}", field="queue")
    if (cluster := given.get("cluster") or "") and cluster.lower() not in clusters:
        raise Invalid(f"There is no cluster {quoted(cluster)}. {suggest(cluster, clusters)}", field="cluster")
    if kind.lower() not in _PREEMPTIBLE:
        raise Invalid(f"Write yes or no, or nothing for both, and not {quoted(kind)}.", field="preemptible")
    return Rate(
        meter=_METERS[meter],
        gpu_model=model,
        queue=queue.lower(),
        preemptible=_PREEMPTIBLE[kind.lower()],
        cluster=cluster.lower(),
        per_hour=given["price"],
        effective_from=given.get("effective_from") or now,
        effective_until=given.get("effective_until"),
    )


def _terms(rate: Rate) -> tuple[object, ...]:
    return rate.scope, rate.per_hour, rate.effective_until, rate.effective_from


def _values(rate: Rate) -> dict[str, Any]:
    return {name: getattr(rate, "per_hour" if name == "price" else name) for name in COLUMNS}
