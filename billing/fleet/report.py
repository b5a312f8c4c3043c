"""The fleet's true cost over whole days, from the hardware list, the ledger and the measured energy."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

from django.utils import timezone

from billing.days import ONE_DAY, split_by_day, start_of
from billing.fleet.costing import CPU_SERVERS, SHARED, ZERO, Asset, Basis, Day, Figures, cost_fleet
from billing.models import FleetEnergy, Hardware, SiteCost
from billing.pricing import seconds_between
from billing.queries import gpu_prices
from billing.reports.report import MAX_DAYS
from billing.reports.sums import Selection, add_up
from projects.access import require_finance
from projects.actor import Actor
from projects.errors import Invalid
from projects.models import Project

DEFAULT_TARGET_PERCENT = 70
_RATE_STEP = Decimal("0.0001")


@dataclass(frozen=True, slots=True)
class KindRow:
    """Prices are for an hour of one GPU, or of one CPU of the CPU servers."""

    name: str
    figures: Figures
    break_even: Decimal | None
    suggested_rate: Decimal | None
    present_rate: Decimal | None

    @property
    def has_gpus(self) -> bool:
        return self.name not in (CPU_SERVERS, SHARED)


@dataclass(frozen=True, slots=True)
class FleetReport:
    start: datetime
    end: datetime  # no later than now
    target_percent: int
    whole: Figures
    kinds: list[KindRow]
    days: dict[date, Figures]
    caveats: list[str]


def fleet_report(actor: Actor, first_day: date, end_day: date, target_percent: int) -> FleetReport:
    """Simulated work and simulated nodes have no part in it."""
    require_finance(actor)
    if (end_day - first_day).days > MAX_DAYS:
        raise Invalid("A report covers at most ten years.", field="to")
    start = start_of(first_day)
    end = max(min(start_of(end_day), timezone.now()), start)
    days = [
        Day(day, seconds_between(since, until), seconds_between(since, start_of(day + ONE_DAY)))
        for day, since, until in split_by_day(start, end)
    ]
    assets = [_asset(item) for item in Hardware.objects.all()]
    bases = [Basis(it.effective_from, it.tariff, it.pue, it.overhead_per_month) for it in SiteCost.objects.all()]
    costing = cost_fleet(assets, bases, days, _observed(first_day, end_day))
    rates, target = gpu_prices((name, "") for name in costing.by_kind), Decimal(target_percent) / 100
    kinds = [_row(name, figures, target, rates[name, ""]) for name, figures in costing.by_kind.items()]
    kinds.sort(key=lambda kind: (-kind.figures.total, kind.name))
    has_basis = any(basis.effective_from <= first_day for basis in bases)
    caveats = [*([] if has_basis else [_no_basis(bases)]), *(text for kind in kinds for text in _caveats(kind))]
    return FleetReport(start, end, target_percent, costing.whole, kinds, dict(costing.by_day), caveats)


def _asset(item: Hardware) -> Asset:
    return Asset(
        gpu_model=item.gpu_model,
        gpus=item.gpus * item.quantity,
        cpus=item.cpus * item.quantity,
        price=item.purchase_price * item.quantity,
        residual=item.residual_value * item.quantity,
        life_months=item.life_months,
        purchased_on=item.purchased_on,
        retired_on=item.retired_on,
        host_watts=item.host_watts * item.quantity,
        watts_per_gpu=item.watts_per_gpu,
    )


def _observed(first_day: date, end_day: date) -> dict[date, dict[str, Figures]]:
    observed: dict[date, dict[str, Figures]] = defaultdict(lambda: defaultdict(Figures))
    real = Selection(Project.objects.all(), start_of(first_day), start_of(end_day), {"simulated": False})
    measures = ["cost", "gpu_cost", "credits", "corrections", "cpu_seconds"]
    measures += ["gpu_seconds", "busy_gpu_seconds", "idle_gpu_seconds"]
    for row in add_up(real, measures, by=["day", "gpu_model"]):
        sums = {name: row[name] or ZERO for name in measures}
        figures = observed[row["day"]][row["gpu_model"]]
        figures.recovered = sums["cost"]
        if row["gpu_model"]:
            figures.held_s, figures.idle_s = sums["gpu_seconds"], sums["idle_gpu_seconds"]
            figures.unknown_s = max(figures.held_s - figures.idle_s - sums["busy_gpu_seconds"], ZERO)
            figures.other_meters = sums["cost"] - sums["gpu_cost"] - sums["credits"] - sums["corrections"]
        else:
            figures.held_s = figures.unknown_s = sums["cpu_seconds"]
    for energy in FleetEnergy.objects.filter(day__gte=first_day, day__lt=end_day):
        figures = observed[energy.day][energy.gpu_model]
        figures.measured_s, figures.measured_kwh = Decimal(repr(energy.seconds)), Decimal(repr(energy.joules / 3.6e6))
    return observed


def _row(name: str, figures: Figures, target: Decimal, rate: Decimal | None) -> KindRow:
    needed, suggested = (
        price if price is None else price.quantize(_RATE_STEP)
        for price in (figures.break_even(target), figures.suggested_rate(target))
    )
    if name in (CPU_SERVERS, SHARED):
        return KindRow(name, figures, needed, None, None)
    return KindRow(name, figures, needed, suggested, rate)


def _no_basis(bases: list[Basis]) -> str:
    when = f" before {min(basis.effective_from for basis in bases)}" if bases else ""
    return f"No site costs are set{when}, so power and overhead count as nothing{' until then' if bases else ''}."


def _caveats(kind: KindRow) -> list[str]:
    figures, found = kind.figures, []
    if kind.has_gpus and not figures.capacity_s:
        found.append(f"{kind.name} is not in the hardware list for this period, so its purchase is not counted.")
    elif kind.has_gpus and figures.unlisted_s > figures.capacity_s / 1000:
        found.append(
            f"More {kind.name} GPUs were held than the hardware list has. Some of them may be missing from it."
        )
    if figures.powerless_s:
        found.append(
            f"For {figures.powerless_s / 3600:,.1f} GPU-hours, {kind.name} was not measured and has no watts in the "
            "hardware list, so that power is not counted."
        )
    return found
