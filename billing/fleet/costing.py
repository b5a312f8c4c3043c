"""What hardware costs, and whose use that cost falls on. It is pure: no clock and no database."""

from calendar import monthrange
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import date
from decimal import Decimal

from billing.gpu_names import matches, words
from billing.pricing import cents

ZERO = Decimal(0)
CPU_SERVERS = "CPU servers"
SHARED = "Shared equipment"
_JOULES_PER_KWH = 3_600_000


@dataclass(frozen=True, slots=True)
class Asset:
    """A line of the hardware list, multiplied by its quantity. With neither GPUs nor CPUs, it is shared equipment."""

    gpu_model: str
    gpus: int
    cpus: int
    price: Decimal
    residual: Decimal
    life_months: int
    purchased_on: date
    retired_on: date | None = None
    host_watts: Decimal = ZERO
    watts_per_gpu: Decimal | None = None


@dataclass(frozen=True, slots=True)
class Basis:
    effective_from: date = date.min
    tariff: Decimal = ZERO
    pue: Decimal = Decimal(1)
    overhead_per_month: Decimal = ZERO


@dataclass(frozen=True, slots=True)
class Day:
    """`seconds` have passed of its `length`, which a change of the clocks makes 23 or 25 hours."""

    date: date
    seconds: Decimal
    length: Decimal


@dataclass(slots=True)
class Figures:
    """Of one kind of hardware. Seconds are GPU-seconds, or CPU-seconds for servers without GPUs."""

    held_s: Decimal = ZERO
    idle_s: Decimal = ZERO
    unknown_s: Decimal = ZERO
    measured_s: Decimal = ZERO
    measured_kwh: Decimal = ZERO
    recovered: Decimal = ZERO
    other_meters: Decimal = ZERO  # the part of that which CPUs, memory, energy and the like brought in
    # The rest follows from those and from the hardware list.
    capacity_s: Decimal = ZERO
    unlisted_s: Decimal = ZERO  # held beyond the listed capacity
    powerless_s: Decimal = ZERO  # with neither a measurement nor a stated draw
    estimated_kwh: Decimal = ZERO
    amortisation: Decimal = ZERO
    power: Decimal = ZERO
    overhead: Decimal = ZERO
    used: Decimal = ZERO
    held_idle: Decimal = ZERO

    @property
    def total(self) -> Decimal:
        return self.amortisation + self.power + self.overhead

    @property
    def unallocated(self) -> Decimal:
        return self.total - self.used - self.held_idle

    @property
    def recovered_share(self) -> Decimal | None:
        return self.recovered / self.total if self.total else None

    @property
    def utilisation(self) -> Decimal | None:
        return (self.held_s - self.unlisted_s) / self.capacity_s if self.capacity_s else None

    def add(self, other: "Figures") -> None:
        for name in _FIGURES:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def round_to_cents(self) -> None:
        """The parts still add up to the total afterwards, and none turns negative."""
        exact, used, held = self.total, self.used, self.used + self.held_idle
        self.amortisation, self.power, self.overhead = map(cents, (self.amortisation, self.power, self.overhead))
        scale = self.total / exact if exact else ZERO
        self.used = cents(used * scale)
        self.held_idle = cents(held * scale) - self.used
        self.recovered = cents(self.recovered)

    def break_even(self, utilisation: Decimal) -> Decimal | None:
        """What a held hour must bring in, over all meters, to pay for the hardware if that share of it is held."""
        return self.total * 3600 / (self.capacity_s * utilisation) if self.capacity_s else None

    def suggested_rate(self, utilisation: Decimal) -> Decimal | None:
        """The break-even price, less what the same jobs' other meters bring in for each GPU-hour."""
        if (needed := self.break_even(utilisation)) is None:
            return None
        others = self.other_meters * 3600 / self.held_s if self.held_s else ZERO
        return max(needed - others, ZERO)


_FIGURES = [each.name for each in fields(Figures)]


@dataclass(slots=True)
class Costing:
    by_kind: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    by_day: dict[date, Figures] = field(default_factory=lambda: defaultdict(Figures))

    @property
    def whole(self) -> Figures:
        return _sum(self.by_kind.values())


def cost_fleet(
    assets: Sequence[Asset],
    bases: Sequence[Basis],
    days: Iterable[Day],
    observed: Mapping[date, Mapping[str, Figures]],
) -> Costing:
    """`observed` has what was held, measured and charged, by GPU model. Work with no GPU is under ""."""
    spelling = {words(asset.gpu_model): asset.gpu_model for asset in assets if asset.gpus}
    kinds = [spelling[words(it.gpu_model)] if it.gpus else CPU_SERVERS if it.cpus else SHARED for it in assets]
    costing = Costing()
    for day in days:
        in_force = (basis for basis in bases if basis.effective_from <= day.date)
        basis = max(in_force, key=lambda basis: basis.effective_from, default=Basis())
        serving: dict[str, list[Asset]] = defaultdict(list)
        for kind, asset in zip(kinds, assets, strict=True):
            if asset.purchased_on <= day.date < (asset.retired_on or date.max):
                serving[kind].append(asset)
        seen: dict[str, Figures] = defaultdict(Figures)
        for model, figures in observed.get(day.date, {}).items():
            seen[_kind_of(model, spelling.values())].add(figures)
        _cost_day(day, basis, serving, seen)
        costing.by_day[day.date] = _sum(seen.values())
        for kind, figures in seen.items():
            costing.by_kind[kind].add(figures)
    for figures in costing.by_kind.values():
        figures.round_to_cents()
    return costing


def amortisation(asset: Asset, day: date) -> Decimal:
    """In a straight line: each calendar month of its life bears the same amount, spread evenly over its days."""
    left = _in_months(asset.purchased_on) + asset.life_months - _in_months(day)
    return (asset.price - asset.residual) * max(min(_month_share(day), left), ZERO) / asset.life_months


def _cost_day(day: Day, basis: Basis, serving: Mapping[str, list[Asset]], kinds: dict[str, Figures]) -> None:
    passed = day.seconds / day.length
    for kind, assets in serving.items():
        figures = kinds[kind]
        figures.capacity_s = sum(asset.gpus or asset.cpus for asset in assets) * day.seconds
        figures.amortisation = sum(amortisation(asset, day.date) for asset in assets) * passed
        _estimate_energy(figures, assets, day)
    for figures in kinds.values():
        figures.power = (figures.measured_kwh + figures.estimated_kwh) * basis.pue * basis.tariff

    overhead = basis.overhead_per_month * _month_share(day.date) * passed
    prices = {kind: sum(asset.price for asset in assets) for kind, assets in serving.items() if kind != SHARED}
    if all_prices := sum(prices.values()):
        overhead += kinds.pop(SHARED, Figures()).total
        for kind, price in prices.items():
            kinds[kind].overhead = overhead * price / all_prices
    elif overhead:
        kinds[SHARED].overhead = overhead

    for figures in kinds.values():
        figures.unlisted_s = max(figures.held_s - figures.capacity_s, ZERO)
        if figures.capacity_s:
            scale = figures.total / max(figures.capacity_s, figures.held_s)
            figures.held_idle = figures.idle_s * scale
            figures.used = (figures.held_s - figures.idle_s) * scale


def _estimate_energy(figures: Figures, assets: Sequence[Asset], day: Day) -> None:
    """Hosts are never measured. Unmeasured GPUs draw what the list says, or else what the measured ones drew."""
    joules = sum(asset.host_watts for asset in assets) * day.seconds
    if gpus := sum(asset.gpus for asset in assets):
        unmeasured_s_each = max(day.seconds - figures.measured_s / gpus, ZERO)
        mean_watts = figures.measured_kwh * _JOULES_PER_KWH / figures.measured_s if figures.measured_s else None
        for asset in assets:
            watts = mean_watts if asset.watts_per_gpu is None else asset.watts_per_gpu
            if watts is None:
                figures.powerless_s += asset.gpus * unmeasured_s_each
            else:
                joules += watts * asset.gpus * unmeasured_s_each
    figures.estimated_kwh = joules / _JOULES_PER_KWH


def _kind_of(model: str, listed: Iterable[str]) -> str:
    if not model:
        return CPU_SERVERS
    return max((kind for kind in listed if matches(kind, model)), key=lambda kind: len(words(kind)), default=model)


def _in_months(day: date) -> Decimal:
    return day.year * 12 + day.month + (day.day - 1) * _month_share(day)


def _month_share(day: date) -> Decimal:
    return Decimal(1) / monthrange(day.year, day.month)[1]


def _sum(parts: Iterable[Figures]) -> Figures:
    whole = Figures()
    for part in parts:
        whole.add(part)
    return whole
