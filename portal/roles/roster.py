"""Which processes the control plane has, and what is wrong among them."""

from dataclasses import dataclass

from django.db.models import F
from django.db.models.functions import Now

from portal.roles.models import Process, Role
from portal.roles.presence import SILENCE, connected_ids
from scheduler.control import health

LED = (Role.SCHEDULER, Role.BEAT, Role.FORECASTS)  # One process works, and the others stand by.
LEADS, STANDBY, WORKS, GONE = STATES = ("leads", "standby", "works", "gone")
CLOCK_TOLERANCE_S = 5
GATEWAY = "gateway"


@dataclass(frozen=True, slots=True)
class Entry:
    process: Process
    state: str

    @property
    def role(self) -> str:
        return self.process.role


def processes() -> list[Entry]:
    """Those that are gone are listed for an hour, or until their machine has started another in their place."""
    connected, entries = connected_ids(), []
    for process in Process.objects.annotate(silent=Now() - F("seen_at")).order_by("host", "started_at"):
        if process.pk not in connected or process.silent > SILENCE:
            state = GONE
        else:
            state = LEADS if process.leads else STANDBY if process.role in LED else WORKS
        entries.append(Entry(process, state))
    newest = {(it.role, it.process.host): it.process.started_at for it in entries}
    kept = [it for it in entries if it.state != GONE or newest[it.role, it.process.host] <= it.process.seen_at]
    return sorted(kept, key=lambda it: (_place(it.role), STATES.index(it.state)))


def states_of(role: str) -> tuple[str, ...]:
    return (LEADS, STANDBY) if role in LED else (WORKS,)


def why_not_served(role: str) -> str | None:
    """Nothing if some process does the role's work. A web process answers for itself."""
    if role in (Role.SCHEDULER, GATEWAY):
        works = health.is_working(health.SCHEDULER if role == Role.SCHEDULER else health.GATEWAY)
    elif role == Role.WEB:
        Process.objects.exists()
        works = True
    else:
        works = any(it.role == role and it.state in (LEADS, WORKS) for it in processes())
    return None if works else f"No {role} process is working."


def troubles(entries: list[Entry]) -> list[str]:
    live = [it.process for it in entries if it.state != GONE]
    found = [f"No {role} process is running." for role in Role.values if all(it.role != role for it in live)]
    for host, ahead_s in {it.host: it.clock_ahead_s or 0 for it in live}.items():
        if abs(ahead_s) > CLOCK_TOLERANCE_S:
            way = "ahead of" if ahead_s > 0 else "behind"
            found.append(f"The clock of {host} is {abs(ahead_s):.0f} s {way} the database's. Run NTP on both.")
    if hosts := sorted({it.host for it in live if it.store == ""}):
        found.append(f"File storage cannot be used on {', '.join(hosts)}. The log there says why.")
    if len(stores(entries)) > 1:
        found.append(
            "The processes do not share one file storage, so what one stores the others cannot find. "
            "Give them all the same GPUYARD_FILES_URL, or the same shared folder as GPUYARD_FILES_DIR."
        )
    return found


def stores(entries: list[Entry]) -> set[str]:
    return {it.process.store for it in entries if it.state != GONE and it.process.store}


def _place(role: str) -> int:
    return Role.values.index(role) if role in Role.values else len(Role.values)  # A later version may have more.
