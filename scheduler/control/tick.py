"""The live scheduling pass."""

from django.utils import timezone

from scheduler.control import health, upkeep
from scheduler.control.apply import apply_evictions, apply_starts
from scheduler.control.clusters import some_job_may_migrate
from scheduler.control.egress import stop_unguarded_attempts
from scheduler.control.lock import only_tick
from scheduler.control.memory import learn, remember_promises
from scheduler.control.moving import apply_moves, settle_moves
from scheduler.control.requests import some_task_waits
from scheduler.control.snapshot import load_snapshot
from scheduler.control.spending import watch_spending
from scheduler.control.tick_times import timed_tick
from scheduler.control.waits import record_waits
from scheduler.core.decide import decide
from scheduler.core.kept import KeptState
from scheduler.inventory.upgrades import advance_rolling_drains
from scheduler.scaling.waits import with_pools
from scheduler.serving.controller import steer_services
from scheduler.serving.waits import record_replica_waits
from scheduler.sharing.loading import load_policy

_kept = KeptState()


@timed_tick()
def tick() -> bool:
    """Returns False, having done nothing, if another tick is under way."""
    with only_tick() as admitted:
        if admitted:
            now = timezone.now()
            health.declare_silent_nodes_lost(now)
            upkeep.stop_overdue_attempts(now)
            watch_spending(now)
            advance_rolling_drains()
            upkeep.stop_attempts_on_drained_nodes(now)
            stop_unguarded_attempts()
            upkeep.release_dependants()
            steer_services(now)
            policy = load_policy()
            history = learn(policy)
            if some_task_waits() or some_job_may_migrate():
                loaded = load_snapshot(now, history=history)
                plan = decide(loaded.snapshot, policy, _kept)
                apply_starts(plan.starts, loaded.job_of)
                # Promises come first: after a crash in between, the room that victims leave still has its owner.
                if plan.promises != loaded.snapshot.promises:
                    remember_promises(plan.promises)
                apply_evictions(plan.evictions, loaded.job_of)
                apply_moves(plan.moves, loaded.job_of)
                if plan.starts:
                    settle_moves()
                waits = {**with_pools(plan.waits, loaded.snapshot), **loaded.unfunded}
                record_waits(waits, loaded.job_of)
                record_replica_waits(waits, loaded.snapshot, now)
            health.note_working(health.SCHEDULER)
        return admitted
