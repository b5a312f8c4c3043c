"""Setting budgets. Each remembers the level that set it, and only that level or a higher one changes it."""

from collections.abc import Sequence
from decimal import Decimal

from django.db import transaction
from django.utils import timezone

from projects.actor import Actor
from projects.errors import Forbidden, Invalid, NotFound, validate
from projects.models import Project, Team
from scheduler.budgets.alerts import note_change
from scheduler.budgets.models import Budget, Level, LimitRequest, Period
from scheduler.budgets.queries import Owner, budget_of, level_over
from scheduler.control.spending import require_room_to_stop
from scheduler.errors import AlreadyEnded
from scheduler.jobs.models import Job

MAX_THRESHOLDS = 10
_SETTERS = {
    Team: "a manager of the team",
    Project: "a manager of the project or of its team",
    Job: "the member who submitted it or a manager of its project",
}


@transaction.atomic
def set_budget(
    *,
    actor: Actor,
    owner: Owner,
    amount: Decimal,
    period: str | None = None,
    hard: bool | None = None,
    warn_at: Sequence[int] | None = None,
) -> Budget:
    """What is not given stays as it is. Jobs that have started keep their holds, even if it is now below them."""
    budget, level = _locked(actor, owner)
    if isinstance(owner, Job) and owner.has_ended:
        raise AlreadyEnded(f"Job {owner.pk} has already {owner.state}.")
    if budget is None:
        budget = Budget(**{str(owner._meta.model_name): owner})
        budget.period = Period.ONCE if isinstance(owner, Job) else Period.MONTH
    if period is not None and period != budget.period:
        budget.period, budget.since, budget.top_up, budget.top_up_until = period, timezone.now(), Decimal(0), None
    if isinstance(owner, Job):
        budget.since = owner.submitted_at
    budget.amount, budget.level, budget.set_by = amount, level, actor.name
    budget.hard = budget.hard if hard is None else hard
    budget.warn_at = budget.warn_at if warn_at is None else _thresholds(warn_at)
    validate(budget)
    if isinstance(owner, Job) and budget.hard:
        require_room_to_stop(budget, owner)
    budget.save()
    note_change(actor, "budget.set", budget)
    return budget


@transaction.atomic
def delete_budget(*, actor: Actor, owner: Owner) -> None:
    budget, _ = _locked(actor, owner)
    if budget is None:
        raise NotFound("There is no such budget.")
    note_change(actor, "budget.deleted", budget)
    budget.requests.filter(state=LimitRequest.State.OPEN).update(
        state=LimitRequest.State.WITHDRAWN, answer="The budget was removed.", decided_at=timezone.now()
    )
    budget.delete()


def _locked(actor: Actor, owner: Owner) -> tuple[Budget | None, int]:
    if not (level := level_over(actor, owner)):
        raise Forbidden(f"This budget is set by {_SETTERS[type(owner)]}, by finance or by an operator.")
    # The owner's row keeps two first budgets apart.
    type(owner).objects.filter(pk=owner.pk).select_for_update(no_key=True).get()
    budget = budget_of(owner).select_for_update(no_key=True).first()
    if budget and level < budget.level:
        raise Forbidden(f"The {budget} was set by {Level(budget.level).label}, so ask for more instead of changing it.")
    return budget, level


def _thresholds(percentages: Sequence[int]) -> list[int]:
    chosen = sorted(set(percentages))
    if len(chosen) > MAX_THRESHOLDS or not all(1 <= it <= 1000 for it in chosen):
        raise Invalid(f"Give at most {MAX_THRESHOLDS} percentages from 1 to 1000, such as 80 and 100.", field="warn_at")
    return chosen
