"""What a job would cost and when it would start, on each kind of hardware that could run it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.utils import timezone

from marketplace.orders import check_order
from marketplace.quoting.appraisal import Appraised, Appraiser
from marketplace.quoting.changes import apply_change
from marketplace.quoting.choices import Chooser
from marketplace.quoting.keeping import keep_quote
from marketplace.quoting.plans import STALE_AFTER_S, Planned, plans_for_quote
from marketplace.quoting.results import Change, Option, Quote, Suggestion
from marketplace.quoting.suggestions import suggest_changes
from marketplace.quoting.words import span
from projects.access import require_user
from projects.actor import Actor
from scheduler.inventory.queries import load_pool
from scheduler.jobs.services import Submission
from scheduler.scaling.likeness import with_nodes_to_come
from scheduler.sharing.loading import load_policy

__all__ = ["apply_change", "changes_on_offer", "quote"]


def quote(*, actor: Actor, document: Any, project: str = "") -> Quote:
    """It refuses what an order would refuse, except that an option over a hard budget is shown and marked."""
    user = require_user(actor)
    with plans_for_quote() as planned:
        now, pool = timezone.now(), with_nodes_to_come(planned.pool())
        submission = check_order(actor=actor, document=document, project=project, pool=pool)
        appraiser = Appraiser(submission, user.username, planned, pool, now)
        chooser = Chooser(submission, pool, preemption=planned.plans.policy.preemption)
        compared = [appraiser.appraise(choice) for choice in chooser.options()]
        written = appraiser.appraise(chooser.as_written, [each for each in compared if each.choice.is_a_model])
        suggested = suggest_changes(written, chooser, appraiser, now)
    everything: list[Appraised] = [written, *compared, *(each for _, each in suggested)]
    options = _marked([each.option for each in compared])
    return Quote(
        id=keep_quote(actor, submission, {each.option.key: each.offer for each in everything}, now),
        project=submission.project.slug,
        currency=settings.GPUYARD_CURRENCY,
        simulated=submission.spec.simulate is not None,
        as_written=written.option,
        options=options,
        suggestions=tuple(Suggestion(text, each.option.change, each.option) for text, each in suggested),
        budget_left=appraiser.budget_left,
        learned=planned.plans.experience.run_times.learned,
        made_at=now,
        plans_at=planned.made_at,
        notes=(*_notes(submission, options, planned, now), *appraiser.growth.notes(submission.needs, written.option)),
    )


def changes_on_offer(*, actor: Actor, document: Any, project: str = "") -> dict[str, Change]:
    """Those of a quote's options, by key. It forecasts nothing, so an order can rely on it."""
    pool = with_nodes_to_come(load_pool())
    submission = check_order(actor=actor, document=document, project=project, pool=pool)
    return {it.key: it.change for it in Chooser(submission, pool, preemption=load_policy().preemption).options()}


def _marked(options: Sequence[Option]) -> tuple[Option, ...]:
    """One of each. A tie goes to the better on the other count, and then to what is firm and as asked."""

    def price(option: Option) -> tuple[bool, Decimal]:
        cost = option.cost
        return cost.unpriced, cost.per_hour if cost.expected is None else cost.expected

    def start(option: Option) -> float:
        return option.start.likely.timestamp() if option.start else float("inf")

    possible = [it for it in options if it.orderable and it.start]
    priced = [it for it in possible or options if it.orderable and not it.cost.unpriced]
    cheapest = min(priced, key=lambda it: (price(it), start(it), it.preemptible, not it.as_asked), default=None)
    soonest = min(possible, key=lambda it: (start(it), not it.as_asked, it.preemptible, price(it)), default=None)
    return tuple(replace(it, cheapest=it is cheapest, soonest=it is soonest) for it in options)


def _notes(submission: Submission, options: Sequence[Option], planned: Planned, now: datetime) -> Iterator[str]:
    spec = submission.spec
    if not planned.plans.experience.run_times.learned:
        yield "With no history of run times to go by, this takes jobs to run to their time limits. Most end sooner."
    if (age_s := (now - planned.made_at).total_seconds()) > STALE_AFTER_S / 2:
        yield f"These times come from plans that are {span(age_s)} old."
    if spec.array:
        yield f"The amounts cover all {len(spec.array.indexes):,} tasks. It finishes when the last of them does."
    if spec.serves and (replicas := spec.service_or_default.replicas).max > max(replicas.min, 1):
        yield f"The price is for the fewest replicas. Under load it may run {replicas.max:,}, and cost that much more."
    if spec.serves and spec.max_cost is None:
        yield "A service is charged for as long as it runs. Give it a max_cost for a ceiling."
    if spec.scenario == "notebook":
        yield "A notebook is taken to run to its time limit. It costs less if you stop it, or it stops when idle."
    if spec.after_failure:
        yield "It runs only if the jobs in after_failure fail, and the start is for when they would otherwise end."
    if len({option.label for option in options}) > 1 and not spec.serves:
        yield "Every option is taken to run equally long, so a slower GPU or a slice may cost more than it shows."
    if any(option.cost.unpriced for option in options):
        yield "A GPU that has no rate is left out of the amounts. An operator can give it one."
