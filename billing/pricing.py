"""The arithmetic of charges. It is pure: no clock and no database."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from itertools import pairwise
from math import prod
from typing import NamedTuple

from billing.gpu_names import matches, slice_of_gpu, words

MONEY_STEP = Decimal("1e-10")
QUANTITY_STEP = Decimal("1e-16")
NEVER = datetime(9999, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Price:
    id: int
    meter: str
    gpu_model: str  # a pattern; empty matches every model
    per_hour: Decimal
    effective_from: datetime
    effective_until: datetime | None = None
    queue: str = ""
    preemptible: bool | None = None
    cluster: str = ""


class Item(NamedTuple):
    """What is priced."""

    meter: str
    sku: str = ""
    queue: str = ""
    preemptible: bool = False
    cluster: str = ""


@dataclass(frozen=True, slots=True)
class Piece:
    """A stretch of time under one price, or under none."""

    started_at: datetime
    ended_at: datetime
    price: Price | None


@dataclass(frozen=True, slots=True)
class Holding:
    """What a job holds, over all its nodes. With a MIG profile, `gpus` counts slices."""

    gpu_model: str = ""
    mig_profile: str = ""
    gpus: Decimal = Decimal(0)
    cpus: Decimal = Decimal(0)
    ram_gib: Decimal = Decimal(0)
    queue: str = ""
    preemptible: bool = False
    cluster: str = ""


@dataclass(frozen=True, slots=True)
class HourlyPrice:
    gpu: Decimal
    cpu: Decimal
    ram: Decimal
    unpriced: bool  # its GPUs have no rate

    @property
    def total(self) -> Decimal:
        return self.gpu + self.cpu + self.ram


def hourly_price(
    prices: Sequence[Price], holding: Holding, at: datetime, *, until: datetime | None = None
) -> HourlyPrice:
    """What the ledger charges for an hour of the holding. With `until`, each meter is at its highest up to then."""

    def dearest(item: Item) -> Decimal | None:
        end = max(until or at, at + timedelta.resolution)
        pieces = split_by_price(prices, item._replace(cluster=holding.cluster), at, end)
        return max((piece.price.per_hour for piece in pieces if piece.price), default=None)

    sku = gpu_sku(holding.gpu_model, holding.mig_profile)
    gpu = dearest(Item("gpu", sku, holding.queue, holding.preemptible)) if holding.gpus else Decimal(0)
    return HourlyPrice(
        gpu=(gpu or 0) * holding.gpus * share_of_gpu(holding.gpu_model, holding.mig_profile),
        cpu=(dearest(Item("cpu")) or 0) * holding.cpus,
        ram=(dearest(Item("ram")) or 0) * holding.ram_gib,
        unpriced=gpu is None,
    )


def gpu_sku(model: str, mig_profile: str) -> str:
    return f"{model} {mig_profile}".strip()[:200]


def share_of_gpu(model: str, mig_profile: str) -> Decimal:
    share = slice_of_gpu(mig_profile, model)
    return _rounded(share, MONEY_STEP) if share else Decimal(1)


def price_at(prices: Iterable[Price], item: Item, at: datetime) -> Price | None:
    in_force = (
        price
        for price in prices
        if _applies(price, item) and price.effective_from <= at < (price.effective_until or NEVER)
    )
    return max(in_force, key=_precedence, default=None)


def split_by_price(
    prices: Sequence[Price], item: Item, start: datetime, end: datetime, also_at: Iterable[datetime] = ()
) -> Iterator[Piece]:
    relevant = [price for price in prices if _applies(price, item)]
    changes = [moment for price in relevant for moment in (price.effective_from, price.effective_until) if moment]
    cuts = {moment for moment in (*changes, *also_at) if start < moment < end}
    if start < end:
        for piece_start, piece_end in pairwise(sorted({start, end, *cuts})):
            yield Piece(piece_start, piece_end, price_at(relevant, item, piece_start))


def seconds_between(start: datetime, end: datetime) -> Decimal:
    return Decimal((end.astimezone(UTC) - start.astimezone(UTC)) // timedelta(microseconds=1)).scaleb(-6)


def cost(per_hour: Decimal, units: Decimal, seconds: Decimal) -> Decimal:
    return _money(per_hour, units, seconds, over=3600)


def cost_of_used(per_unit: Decimal, units: Decimal) -> Decimal:
    return _money(per_unit, units)


def cents(amount: Decimal) -> Decimal:
    return amount.quantize(Decimal("0.01"), ROUND_HALF_UP) + 0  # Adding 0 turns -0.00 into 0.00.


def part_of(
    whole: Decimal, period: tuple[datetime, datetime], part: tuple[datetime, datetime], step: Decimal
) -> Decimal:
    """A part's share of what is spread evenly over the period. Running totals are rounded, so parts add up exactly."""
    per_second = Fraction(whole) / Fraction(seconds_between(*period))
    before, through = (_rounded(per_second * Fraction(seconds_between(period[0], edge)), step) for edge in part)
    return through - before


def _money(*factors: Decimal, over: int = 1) -> Decimal:
    """Their exact product, rounded once."""
    above, below = zip(*(factor.as_integer_ratio() for factor in factors), strict=True)
    return _rounded(Fraction(prod(above), prod(below) * over), MONEY_STEP)


def _rounded(value: Fraction, step: Decimal) -> Decimal:
    return round(value / Fraction(step)) * step


def _applies(price: Price, item: Item) -> bool:
    return (
        price.meter == item.meter
        and price.queue in ("", item.queue)
        and price.cluster in ("", item.cluster)
        and price.preemptible in (None, item.preemptible)
        and matches(price.gpu_model, item.sku)
    )


def _precedence(price: Price) -> tuple[bool, bool, bool, bool, int, datetime, int]:
    """A named cluster wins, then a named model, queue and kind of job, then the longer model, then the newest."""
    named = bool(price.cluster), bool(price.gpu_model), bool(price.queue), price.preemptible is not None
    return *named, len(words(price.gpu_model)), price.effective_from, price.id
