"""The one door to the ledger."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import date, datetime, timedelta
from decimal import Decimal

from django.conf import settings
from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from billing import pricing
from billing.models import Charge, ClosedMonth, Kind, Meter
from billing.months import month_at, month_ends_between, next_month
from billing.pricing import QUANTITY_STEP, Item, Piece, Price
from billing.queries import load_prices
from projects.models import Project
from projects.sql.reads import first, prepared, prepared_and_kept
from projects.sql.writes import insert, unsaved

_MONTHS_LOCK = 0x6C6564676572
_LINES_PER_STATEMENT = 1000


@dataclass(frozen=True, slots=True)
class Account:
    """Whose a line is, and what reports group it by. Each field is a column of the charge."""

    project_id: int
    reference: str
    user_id: int | None = None
    job_name: str = ""
    scenario: str = ""
    queue: str = ""
    preemptible: bool = False
    simulated: bool = False
    node: str = ""
    gpu_model: str = ""
    cluster: str = ""


_ACCOUNT = [field.name for field in fields(Account)]


@dataclass(frozen=True, slots=True)
class Usage:
    """What one source held or used up over a period. A source's periods must follow each other without overlap."""

    account: Account
    source: str
    meter: Meter
    started_at: datetime
    ended_at: datetime
    sku: str = ""
    units: Decimal = Decimal(0)  # held throughout
    used: Decimal = Decimal(0)  # GiB of egress, or kWh
    busy: Decimal = Decimal(0)  # GPU-seconds
    idle: Decimal = Decimal(0)
    bookings: Sequence[tuple[int, datetime, datetime]] = ()  # each reservation that it lay in, and when
    # When the holding began. Its cost is rounded as a running total from then, so no way of cutting it changes the sum.
    since: datetime | None = None
    used_before: Decimal = Decimal(0)  # the same, for what is used up


@transaction.atomic(savepoint=False)
def post(charges: Sequence[Charge]) -> list[Charge]:
    """Every line enters the ledger here, and gets its team, its currency and the month that bills it.

    A line must lie within one month. The database refuses one that is posted twice.
    """
    if not charges:
        return []
    first_open = _first_open_month(min(month_at(charge.started_at) for charge in charges))
    teams = dict(_teams_of(list({it.project_id for it in charges})))
    for charge in charges:
        own_month = month_at(charge.started_at)
        charge.month, charge.late = max(own_month, first_open), own_month < first_open
        charge.team_id, charge.currency = teams[charge.project_id], settings.GPUYARD_CURRENCY
    for start in range(0, len(charges), _LINES_PER_STATEMENT):
        insert(*charges[start : start + _LINES_PER_STATEMENT])
    return list(charges)


def post_usage(usages: Sequence[Usage]) -> list[Charge]:
    """Call it in the transaction that moves the source's mark."""
    return post(price_usage(usages))


def price_usage(usages: Sequence[Usage]) -> list[Charge]:
    """The charges that the usage would make, unsaved."""
    prices = load_prices() if usages else []
    return [_charge(usage, piece) for usage in usages for piece in _pieces(prices, usage)]


def adjustment(account: Account, kind: Kind, amount: Decimal, reason: str, at: datetime) -> Charge:
    """An unsaved credit or correction that belongs to one moment. A negative amount gives money back."""
    return Charge(
        **asdict(account),
        kind=kind,
        source=f"{kind}:{uuid.uuid4()}",
        amount=amount,
        reason=reason,
        started_at=at,
        ended_at=at + timedelta.resolution,
    )


def lock_months(*, to_close: bool = False) -> None:
    """Until the transaction ends, no month closes, or with `to_close` no line is posted to a past one."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_xact_lock{'' if to_close else '_shared'}(%s)", [_MONTHS_LOCK])


def _first_open_month(earliest: date) -> date:
    # A month closes long after its end, so lines of the present one need no lock.
    if earliest < month_at(timezone.now()):
        lock_months()
    last_closed = first(_last_closed_month())
    return next_month(last_closed) if last_closed else earliest


@prepared
def _last_closed_month() -> QuerySet[ClosedMonth, date]:
    return ClosedMonth.objects.order_by("-month").values_list("month", flat=True)[:1]


@prepared_and_kept
def _teams_of(project_ids: list[int]) -> QuerySet[Project, tuple[int, int | None]]:
    return Project.objects.filter(pk__in=project_ids).order_by().values_list("id", "team")


def _pieces(prices: Sequence[Price], usage: Usage) -> Iterator[Piece]:
    account = usage.account
    item = Item(usage.meter, usage.sku, account.queue, account.preemptible, account.cluster)
    period = usage.started_at, usage.ended_at
    edges = (*month_ends_between(*period), *(edge for _, *window in usage.bookings for edge in window))
    return pricing.split_by_price(prices, item, *period, also_at=edges)


def _charge(usage: Usage, piece: Piece) -> Charge:
    per_hour = piece.price.per_hour if piece.price else Decimal(0)
    period, part = (usage.started_at, usage.ended_at), (piece.started_at, piece.ended_at)

    def share(whole: Decimal, part: tuple[datetime, datetime] = part) -> Decimal:
        return pricing.part_of(whole, period, part, QUANTITY_STEP) if whole and part != period else whole

    if usage.meter.is_held:
        quantity = usage.units * pricing.seconds_between(*part)
        held_s = (pricing.seconds_between(usage.since or usage.started_at, edge) for edge in part)
        before, through = (pricing.cost(per_hour, usage.units, seconds) for seconds in held_s)
    else:
        quantity = share(usage.used)
        used = (usage.used_before + share(usage.used, (usage.started_at, edge)) for edge in part)
        before, through = (pricing.cost_of_used(per_hour, total) for total in used)
    busy = min(share(usage.busy), quantity)
    return unsaved(
        Charge,
        **{name: getattr(usage.account, name) for name in _ACCOUNT},
        source=usage.source,
        reservation=next((pk for pk, start, end in usage.bookings if start <= piece.started_at < end), None),
        meter=usage.meter,
        sku=usage.sku,
        units=usage.units,
        quantity=quantity,
        busy=busy,
        idle=min(share(usage.idle), quantity - busy),
        started_at=piece.started_at,
        ended_at=piece.ended_at,
        rate_id=piece.price.id if piece.price else None,
        per_hour=per_hour,
        amount=through - before,
    )
