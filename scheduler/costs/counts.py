"""A member's running totals, as its agent reports them: energy, egress, and busy and idle time.

The server keeps the highest that it has heard and posts the growth, so a repeated or stale reading adds nothing. The
agent itself carries its sums over a counter that starts again from zero.
"""

from decimal import Decimal

from agents.protocol import MemberReading, MemberReport, Telemetry
from billing.models import Meter
from scheduler.jobs.models import Member

# The reading behind each meter, and how much of it makes one unit.
USED_UP = {Meter.ENERGY: ("gpu_energy_j", 3_600_000), Meter.EGRESS: ("egress_bytes", 2**30)}
BUSY, IDLE = "gpu_busy_s", "gpu_idle_s"
_KEPT = (BUSY, IDLE, *(name for name, _ in USED_UP.values()))
_MOST = 10**15  # Drivers put huge numbers in the place of readings that they lack.


def with_totals(report: MemberReport, telemetry: Telemetry | None) -> MemberReport:
    """An older agent sends no totals with a member's end, but the same sync may hold its last reading."""
    if report.ending is None or report.totals or telemetry is None:
        return report
    return report.model_copy(update={"totals": next((it for it in telemetry.members if it.id == report.id), None)})


def note_counts(member: Member, final: MemberReading | None = None) -> None:
    """Take in its node's latest reading, and the one that came with its end. The caller saves `counted`."""
    latest = (reading for reading in member.node.telemetry.get("members", ()) if reading["id"] == member.pk)
    for reading in (*latest, final.model_dump() if final else {}):
        values = {name: reading.get(name) for name in _KEPT}
        # An older agent tells only of all traffic, in which a gang's own cannot be told apart.
        if values["egress_bytes"] is None and member.attempt.job.spec.get("resources", {}).get("nodes", 1) == 1:
            values["egress_bytes"] = reading.get("sent_bytes")
        for name, value in values.items():
            if value is not None and member.counted.get(name, 0) <= value < _MOST:
                member.counted[name] = value


def take_used(member: Member, meter: Meter) -> tuple[Decimal, Decimal] | None:
    """The units used up until the last call, and since. None if there is no news, or it is not measured."""
    name, per_unit = USED_UP[meter]
    if name not in member.counted or (name in member.counts_posted and _counted(member, name) == _posted(member, name)):
        return None
    before, now = (
        (total / per_unit).quantize(Decimal("1e-12")) for total in (_posted(member, name), _counted(member, name))
    )
    member.counts_posted[name] = str(_counted(member, name))
    return before, now - before


def take_busy_and_idle(member: Member, seconds: Decimal) -> tuple[Decimal, Decimal]:
    """How much of a period its GPUs were busy, and how much idle. What does not fit waits for the next."""
    busy = _take_at_most(member, BUSY, seconds)
    return busy, _take_at_most(member, IDLE, seconds - busy)


def _take_at_most(member: Member, name: str, most: Decimal) -> Decimal:
    if taken := min(_counted(member, name).quantize(Decimal("1e-6")) - _posted(member, name), most):
        member.counts_posted[name] = str(_posted(member, name) + taken)
    return taken


def _counted(member: Member, name: str) -> Decimal:
    return Decimal(str(member.counted.get(name, 0)))


def _posted(member: Member, name: str) -> Decimal:
    return Decimal(member.counts_posted.get(name, 0))
