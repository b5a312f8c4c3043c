"""Checks a new booking or maintenance window against all that has been promised."""

from dataclasses import dataclass, replace

import numpy as np

from scheduler.core.amounts import quantity
from scheduler.core.fit import why_never
from scheduler.core.needs import UNBOUNDED, Leeway, Need, Room
from scheduler.core.protection import Opening, pin
from scheduler.core.quotas import Limit, Quotas, ceiling_wait, narrow
from scheduler.core.state import State
from scheduler.core.timeline import Hold, moments_between
from scheduler.core.types import WHOLE, Booking, Maintenance, Offer, Policy, Request, Resource, Shape, Snapshot


@dataclass(frozen=True, slots=True)
class Refusal:
    code: str  # invalid, never, quota, quota_ended or overbooked
    message: str


def book(
    snapshot: Snapshot,
    policy: Policy,
    project: str,
    shape: Shape,
    start_s: float,
    end_s: float,
    prices: tuple[Offer, ...] = (),
) -> Booking | Refusal:
    """Chooses GPUs that nothing else has a claim on in that period. Call it under a lock, and store what it gives.

    In the way are other bookings, maintenance, reserved jobs, other accounts' guarantees, and jobs that cannot be
    evicted and whose limits reach into the period. To move a booking off failed GPUs, leave it out and book again.
    It goes to a cluster that a job of its shape would go to, or the project's jobs could not use it.
    """
    start_s = max(start_s, snapshot.now_s)
    if end_s <= start_s:
        return Refusal("invalid", "a booking must end after it starts, and in the future")
    if shape.gpu_milli < WHOLE:
        return Refusal("invalid", "a booking is for whole GPUs or MIG slices")
    if reason := why_never(shape, snapshot.nodes):
        return Refusal("never", reason)

    staying = tuple(running for running in snapshot.running if not (policy.preemption and running.request.preemptible))
    state = State(replace(snapshot, now_s=start_s, running=staying, waiting=()), policy)
    request, routes = Request(-1, project, "", shape, start_s, end_s - start_s, prices=prices), state.routes
    request = routes.routed(request) if routes else request
    need = state.needs.of(request.shape)
    timeline = state.timeline(start_s)
    for hold in _firm_promises(snapshot, state):
        timeline.keep(hold)
    moments = moments_between(timeline.holds, start_s, end_s)

    leeway = UNBOUNDED
    for time_s in _times_of_change(snapshot, start_s, end_s):
        quotas = Quotas(snapshot.projects, snapshot.teams, time_s)
        for hold in timeline.holds:
            if hold.kind == "booking" and hold.load and hold.start_s <= time_s < hold.end_s:
                quotas.add(replace(request, project=hold.project), hold.load, 1, staying=False)
        found = narrow(need, (limit for limit in quotas.ceilings(project) if limit.resource.kind != "jobs"), leeway)
        if isinstance(found, Limit):
            wait = ceiling_wait(need, found)
            return Refusal(wait.code, f"in that period, {wait.message}")
        leeway = found

    room = timeline.room_later(moments)
    if not room.fits(need, project, leeway):
        return Refusal("overbooked", _shortage(room, need, project, leeway))
    unlent = timeline.unlent(request, need, leeway, moments)
    if isinstance(unlent, Limit) or not room.fits(need, project, unlent):
        return Refusal("overbooked", "the GPUs that are free in that period are guaranteed to others")
    if routes:
        hosts = room.hosts(need, project, unlent)
        best = routes.best_hosts(request, hosts.nonzero()[0], np.zeros_like(hosts))
        need = state.needs.of(routes.confined(request, frozenset(routes.clusters_of(best))).shape)
    return Booking(project, start_s, end_s, pin(state.pool, project, need, Opening(start_s, room, unlent)))


def bookings_in_the_way(snapshot: Snapshot, window: Maintenance) -> list[Booking]:
    """The bookings that a maintenance window would take GPUs from."""
    return [
        booking
        for booking in snapshot.bookings
        if booking.start_s < window.end_s
        and window.start_s < booking.end_s
        and any(placement.node in window.nodes for placement in booking.placements)
    ]


def _shortage(room: Room, need: Need, project: str, leeway: Leeway) -> str:
    shape, where = need.shape, "one node"
    if shape.nodes > 1:
        where, found = (
            f"each of {shape.nodes} nodes",
            f"the most such nodes is {room.most_hosts(need, project, leeway)}",
        )
    elif (most := room.gpus(need, project, leeway.barred).most) < need.count:
        found = f"the most free is {most}"
    else:
        found = "the CPUs or memory that go with them are taken"
    if shape.waits_in:
        where += f" in {' or '.join(sorted(shape.waits_in))}"
    wanted = quantity(Resource("gpus", shape.gpu_models, shape.mig_profile), shape.gpu_milli)
    return f"it needs {wanted} on {where}, and over that whole period {found}"


def _firm_promises(snapshot: Snapshot, state: State) -> list[Hold]:
    waiting = {request.id: request for request in snapshot.waiting}
    holds = []
    for promise in snapshot.promises:
        if promise.kind != "protected" and (request := waiting.get(promise.id)):
            run = state.pool.room_for(request, promise.placements, max(promise.start_s, snapshot.now_s))
            holds.append(Hold.of("reserved", run))
    movers = waiting | {running.request.id: running.request for running in snapshot.running} if snapshot.moves else {}
    for move in snapshot.moves:
        if move.placements and (request := movers.get(move.id)):
            holds.append(Hold.of("reserved", state.pool.room_for(request, move.placements, snapshot.now_s)))
    return holds


def _times_of_change(snapshot: Snapshot, start_s: float, end_s: float) -> list[float]:
    grants = [it.quotas for it in snapshot.projects.values()] + [it.quotas for it in snapshot.teams.values()]
    dates = [date for quotas in grants for quota in quotas for date in (quota.from_s, quota.until_s)]
    dates += [booking.start_s for booking in snapshot.bookings]
    return sorted({start_s, *(date for date in dates if date is not None and start_s < date < end_s)})
