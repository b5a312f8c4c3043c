"""The database as the scheduling core sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from scheduler.control.clusters import has_several_clusters, load_moves, with_clusters
from scheduler.control.funding import with_budgets
from scheduler.control.memory import load_promises
from scheduler.control.requests import load_live_runs, load_waiting
from scheduler.core.history import History
from scheduler.core.types import Booking, Node, Snapshot, Wait
from scheduler.inventory.queries import load_pool
from scheduler.jobs.needs import models_in
from scheduler.sharing.loading import load_accounts, load_bookings, load_maintenance
from scheduler.sharing.models import Reservation


@dataclass(frozen=True, slots=True)
class Loaded:
    snapshot: Snapshot
    job_of: dict[int, int]  # by request
    bookings: dict[Reservation, Booking]
    unfunded: dict[int, Wait]  # waiting tasks that are left out, since no hard budget could pay for them


def load_snapshot(
    now: datetime, *, history: History | None = None, to_come: Sequence[Node] = (), by_hand: int | None = None
) -> Loaded:
    """Reads need no transaction: only the tick takes resources, so whatever changes meanwhile only frees some.

    Shapes, quotas and prices also take in the nodes `to_come`, which are not in the snapshot.
    `by_hand` is a task that an operator wants to move, which is priced whatever the policies say.
    """
    pool = load_pool()
    models = models_in((*pool, *to_come))
    # Waiting tasks come first, so that one that is requeued meanwhile is not listed twice.
    waiting = load_waiting(models)
    runs = load_live_runs(models)
    several = has_several_clusters((*pool, *to_come))
    if moves := load_moves() if several else ():
        running = {run.running.request.id for run in runs}
        if {move.id for move in moves} - running - {it.request.id for it in waiting}:
            # It was requeued between the two reads, and its place must be held in this pass too.
            waiting = [each for each in load_waiting(models) if each.request.id not in running]
    projects, teams = load_accounts(models)
    bookings = load_bookings(now)
    snapshot = Snapshot(
        now_s=now.timestamp(),
        nodes=pool,
        running=tuple(run.running for run in runs),
        waiting=tuple([it.request for it in waiting]),
        projects=projects,
        teams=teams,
        bookings=tuple(bookings.values()),
        maintenance=load_maintenance(now),
        promises=load_promises(),
        history=history,
        moves=moves,
    )
    job_of = {it.request.id: it.job_id for it in waiting} | {run.running.request.id: run.job_id for run in runs}
    snapshot, unfunded = with_budgets(snapshot, (*pool, *to_come), waiting, now)
    if several:
        snapshot = with_clusters(snapshot, (*pool, *to_come), job_of, now, by_hand)
    return Loaded(snapshot, job_of, bookings, unfunded)
