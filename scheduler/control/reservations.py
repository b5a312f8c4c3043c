"""Booking GPUs and maintenance. Each decision pauses the ticks, so nothing can be promised twice."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from projects.access import Right, require, require_operator
from projects.actor import SYSTEM, Actor
from projects.audit import record
from projects.errors import Forbidden, Invalid, validate
from projects.models import Project
from projects.times import FORM_DELAY
from scheduler import nudges
from scheduler.budgets.guard import require_bookable
from scheduler.control.clusters import booking_prices
from scheduler.control.lock import pause_ticks
from scheduler.control.snapshot import Loaded, load_snapshot
from scheduler.core import booking as core
from scheduler.core.types import Booking, Snapshot
from scheduler.core.types import Maintenance as Outage
from scheduler.costs.bookings import meter_reservation
from scheduler.errors import AlreadyEnded, NeverFits, Overbooked, OverQuota
from scheduler.inventory.models import Node
from scheduler.inventory.queries import all_gpus_are_simulated, load_pool
from scheduler.jobs.models import Member
from scheduler.jobs.needs import encode_needs, models_in, shape_of
from scheduler.jobs.possible import require_possible
from scheduler.jobs.spec import JobSpec, parse_spec
from scheduler.jobs.units import MAX_DURATION_S, format_duration
from scheduler.sharing.loading import PLACEMENTS, load_bookings, load_policy
from scheduler.sharing.models import Maintenance, Reservation, Window, not_over
from scheduler.sharing.queries import pool_policy

MAX_WINDOWS = 500  # Each one is weighed in every pass.
MAX_RESERVATIONS_PER_PROJECT = 50
_REFUSALS = {"never": NeverFits, "quota": OverQuota, "quota_ended": OverQuota, "invalid": Invalid}


@transaction.atomic
def create_reservation(
    *,
    actor: Actor,
    project: Project,
    resources: dict[str, Any],
    starts_at: datetime | None,
    ends_at: datetime,
    note: str = "",
    simulated: bool | None = None,
) -> Reservation:
    """`resources` are a job file's. It is simulated if it says so, or if all the pool's GPUs are."""
    require(actor, Right.MANAGE, project)
    starts_at = _checked_start(starts_at, ends_at)
    _require_allowed_length(actor, ends_at - starts_at)
    pause_ticks()
    now = timezone.now()
    _require_few_windows(now, project)
    snapshot = load_snapshot(now).snapshot
    if simulated is None:
        simulated = all_gpus_are_simulated(snapshot.nodes)
    spec = _spec(resources, simulated)
    if not (spec.resources.gpus >= 1 or spec.resources.mig):
        raise Invalid("A reservation is for whole GPUs or MIG slices. Say how many.", field="resources.gpus")
    require_possible(spec, encode_needs(spec, ()), snapshot.nodes, what="hold this reservation")

    reservation = Reservation(project=project, starts_at=starts_at, ends_at=ends_at, note=note, simulated=simulated)
    reservation.resources, reservation.created_by = spec.standard()["resources"], actor.name
    booking = _book(snapshot, reservation)
    if isinstance(booking, core.Refusal):
        raise _REFUSALS.get(booking.code, Overbooked)(f"This cannot be booked: {booking.message}.")
    reservation.placements = PLACEMENTS.dump_python(booking.placements, mode="json")
    validate(reservation)
    require_bookable(reservation)
    reservation.save()
    _record(actor, "reservation.created", reservation, resources=reservation.resources)
    return reservation


@transaction.atomic
def create_maintenance(
    *, actor: Actor, nodes: Sequence[Node], starts_at: datetime | None, ends_at: datetime, note: str = ""
) -> Maintenance:
    """Reservations on those nodes move to others. If one cannot, the window is refused."""
    require_operator(actor)
    if not nodes:
        raise Invalid("Name at least one node.", field="nodes")
    starts_at = _checked_start(starts_at, ends_at)
    pause_ticks()
    now = timezone.now()
    _require_few_windows(now)
    window = Maintenance(starts_at=starts_at, ends_at=ends_at, note=note, created_by=actor.name)
    validate(window)
    window.save()
    window.nodes.set(nodes)

    loaded = load_snapshot(now)
    outage = Outage(frozenset(node.name for node in nodes), starts_at.timestamp(), ends_at.timestamp())
    in_the_way = core.bookings_in_the_way(loaded.snapshot, outage)
    for reservation in [reservation for reservation, booking in loaded.bookings.items() if booking in in_the_way]:
        if refusal := _move(actor, loaded, reservation):
            raise Overbooked(
                f"Reservation {reservation.pk} of {reservation.project} holds some of these nodes then, and cannot "
                f"move: {refusal.message}. Choose another time, or cancel it first."
            )
    _record(actor, "maintenance.created", window, nodes=sorted(outage.nodes))
    return window


@transaction.atomic
def cancel_window(*, actor: Actor, window: Reservation | Maintenance) -> None:
    """Jobs that run on a cancelled reservation go on."""
    if isinstance(window, Reservation):
        require(actor, Right.MANAGE, window.project)
    else:
        require_operator(actor)
    kind, now = window._meta.model_name, timezone.now()
    if window.state == "ended":
        raise AlreadyEnded(f"This {kind} has already ended.")
    if type(window).objects.filter(not_over(now), pk=window.pk).update(cancelled_at=now):
        window.cancelled_at = now
        _record(actor, f"{kind}.cancelled", window)


def jobs_in_the_way_of(windows: Sequence[Maintenance]) -> dict[int, list[int]]:
    """The running jobs whose time limits reach into each window. Nothing stops them, so an operator must decide."""
    found: dict[int, list[int]] = {window.pk: [] for window in windows}
    reaching = Member.objects.filter(
        released=False,
        attempt__ended_at=None,
        node__maintenance__in=[window for window in windows if window.state in ("upcoming", "active")],
        node__maintenance__starts_at__lt=F("attempt__deadline"),
    )
    for window_id, job_id in sorted(set(reaching.values_list("node__maintenance", "attempt__job"))):
        found[window_id].append(job_id)
    return found


def mend_reservations() -> None:
    """Move reservations off GPUs that have gone out of service, or say that they cannot be moved."""
    now = timezone.now()
    if not (bookings := load_bookings(now)):
        return
    working = {(node.name, gpu.uuid) for node in load_pool() if node.open for gpu in node.gpus if gpu.usable}
    broken = [
        reservation
        for reservation, booking in bookings.items()
        if any((placement.node, uuid) not in working for placement in booking.placements for uuid in placement.gpus)
    ]
    Reservation.objects.filter(not_over(now)).exclude(pk__in=[it.pk for it in broken]).exclude(trouble="").update(
        trouble=""
    )
    if broken:
        _move_broken(broken)


@transaction.atomic
def _move_broken(broken: list[Reservation]) -> None:
    pause_ticks()
    loaded = load_snapshot(timezone.now())
    for reservation in [reservation for reservation in broken if reservation in loaded.bookings]:
        if refusal := _move(SYSTEM, loaded, reservation):
            trouble = f"Some of its GPUs are out of service, and it cannot move: {refusal.message}."
            Reservation.objects.filter(pk=reservation.pk).update(trouble=trouble)


def _move(actor: Actor, loaded: Loaded, reservation: Reservation) -> core.Refusal | None:
    """Books it anew, and keeps `loaded.bookings` current for the next move."""
    others = tuple(booking for other, booking in loaded.bookings.items() if other != reservation)
    booked = {uuid for placement in loaded.bookings[reservation].placements for uuid in placement.gpus}
    # The project's own jobs on it are what it is for, and so not in its way.
    running = tuple(
        run
        for run in loaded.snapshot.running
        if run.request.project != reservation.project.slug
        or not all(placement.gpus and booked.issuperset(placement.gpus) for placement in run.placements)
    )
    booking = _book(replace(loaded.snapshot, bookings=others, running=running), reservation)
    if isinstance(booking, core.Refusal):
        return booking
    meter_reservation(reservation.pk, timezone.now())  # Its time so far was on the GPUs that it leaves.
    loaded.bookings[reservation] = booking
    placements = PLACEMENTS.dump_python(booking.placements, mode="json")
    Reservation.objects.filter(pk=reservation.pk).update(placements=placements, trouble="")
    _record(actor, "reservation.moved", reservation, nodes=[placement.node for placement in booking.placements])
    return None


def _book(snapshot: Snapshot, reservation: Reservation) -> Booking | core.Refusal:
    shape = shape_of(encode_needs(_spec(reservation.resources, reservation.simulated), ()), models_in(snapshot.nodes))
    period = reservation.starts_at.timestamp(), reservation.ends_at.timestamp()
    return core.book(snapshot, load_policy(), reservation.project.slug, shape, *period, booking_prices(snapshot, shape))


def _spec(resources: dict[str, Any], simulated: bool) -> JobSpec:
    """A reservation needs what a job of these resources would."""
    return parse_spec({"resources": resources} | ({"simulate": "1s"} if simulated else {"command": "true"}))


def _checked_start(starts_at: datetime | None, ends_at: datetime) -> datetime:
    now = timezone.now()
    if starts_at and starts_at < now - FORM_DELAY:
        raise Invalid("This is in the past. Leave it out to start now.", field="starts_at")
    starts_at = max(starts_at or now, now)
    if ends_at <= starts_at:
        raise Invalid("This is not after the start.", field="ends_at")
    if ends_at - now > timedelta(seconds=MAX_DURATION_S):
        raise Invalid("This is more than a year ahead.", field="ends_at")
    return starts_at


def _require_allowed_length(actor: Actor, length: timedelta) -> None:
    longest_s = pool_policy().max_reservation_s
    if actor.is_operator or length.total_seconds() <= longest_s:
        return
    if not longest_s:
        raise Forbidden("In this pool, only operators book GPUs. Ask one.")
    raise Invalid(f"A reservation lasts at most {format_duration(longest_s)}. Ask an operator.", field="ends_at")


def _require_few_windows(now: datetime, project: Project | None = None) -> None:
    if project and project.reservations.filter(not_over(now)).count() >= MAX_RESERVATIONS_PER_PROJECT:
        raise Overbooked(f"A project has at most {MAX_RESERVATIONS_PER_PROJECT} open reservations. Cancel one.")
    if (Reservation if project else Maintenance).objects.filter(not_over(now)).count() >= MAX_WINDOWS:
        raise Overbooked(f"The pool has at most {MAX_WINDOWS} such windows open. Cancel one.")


def _record(actor: Actor, action: str, window: Window, **details: Any) -> None:
    period = {"starts_at": window.starts_at.isoformat(), "ends_at": window.ends_at.isoformat()}
    record(actor, action, target=window, project=getattr(window, "project", None), **period, **details)
    nudges.ask_for_tick()
