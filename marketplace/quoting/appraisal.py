"""One way to run a job, with its price, its times, and what its budget says to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal

from marketplace.quoting import words
from marketplace.quoting.choices import Choice
from marketplace.quoting.forecasts import finishes_of, latest_of
from marketplace.quoting.growth import Growth
from marketplace.quoting.keeping import Offer, request_digest
from marketplace.quoting.plans import Planned
from marketplace.quoting.results import Cost, Option, Range
from marketplace.quoting.timing import Timing, moments
from scheduler.budgets.balances import balances_for
from scheduler.budgets.ceilings import Estimate, Tariff
from scheduler.core.types import Node
from scheduler.jobs.services import Submission


@dataclass(frozen=True, slots=True)
class Appraised:
    choice: Choice
    option: Option
    timing: Timing | None
    offer: Offer


class Appraiser:
    """It reads rates, budgets and earlier jobs once, and then appraises any number of choices with no query."""

    def __init__(self, submission: Submission, user: str, planned: Planned, pool: Sequence[Node], now: datetime):
        self._user, self._planned, self._now = user, planned, now
        self._tariff = Tariff(pool, now=now)
        self.growth = Growth(pool, now)
        balances = balances_for(submission.project)
        self._hard = [balance for balance in balances if balance.budget.hard]
        self.budget_left = min((balance.unspent for balance in balances), default=None)
        finishes = finishes_of(submission.after, planned)
        self._earlier = {job.pk: finishes[job.pk] for job in submission.after if job.pk in finishes}

    def appraise(self, choice: Choice, by_model: Sequence[Appraised] = ()) -> Appraised:
        """`by_model` is the same job on each model that it may take. It is priced as the one that it should get."""
        submission, now = choice.submission, self._now
        estimate = self._tariff.estimate(submission)
        timing, obstacle = self._timing(submission, estimate)
        if cluster := choice.cluster or (timing.cluster if timing else ""):
            # Tasks of an array, and replicas, go wherever there is room.
            alone = not (submission.spec.array or submission.spec.serves)
            estimate = self._tariff.estimate(submission, cluster) if alone else estimate
        mean_run_s = timing.mean_run_s if timing else self._planned.timer.run_time(submission, self._user, now)[1]
        cost = Cost(
            expected=None if mean_run_s is None else estimate.expected(mean_run_s),
            ceiling=estimate.ceiling,
            per_hour=estimate.hourly.likely * (estimate.tasks if submission.spec.serves else 1),
            unpriced=estimate.hourly.unpriced,
        )
        if timing and not submission.spec.array and (likely := _likeliest(by_model, timing)):
            cost = replace(likely.cost, ceiling=cost.ceiling)
        refusal = self._refusal(estimate)
        start, finish, starts_now = (timing.start, timing.finish, timing.starts_now) if timing else (None, None, False)
        option = Option(
            key=choice.key,
            label=choice.label,
            gpu_model=choice.gpu_model,
            mig_profile=choice.shape.mig_profile,
            preemptible=choice.preemptible,
            as_asked=choice.as_asked,
            change=choice.change,
            cost=cost,
            start=start,
            starts_now=starts_now,
            finish=finish,
            budget_left=None if self.budget_left is None else self.budget_left - (cost.expected or Decimal(0)),
            obstacle=refusal or obstacle,
            orderable=not refusal,
            summary=words.summary("Over budget" if refusal else words.starting(wait_s(timing, now), cluster), cost),
            cluster=cluster or None,
        )
        offer = Offer(
            request=request_digest(submission),
            change=choice.change,
            expected=cost.expected,
            ceiling=cost.ceiling,
            starts_now=starts_now,
            start=start,
            finish=finish,
            learned=bool(timing and timing.learned),
            guess=timing.guess if timing else None,
        )
        return Appraised(choice, option, timing, offer)

    def _timing(self, submission: Submission, estimate: Estimate) -> tuple[Timing | None, str]:
        timer, obstacle = self._planned.timer, ""
        if endless := [pk for pk, finish in self._earlier.items() if finish is None]:
            return None, f"It waits for job {endless[0]}, whose end is not in sight."
        ends = list(filter(None, self._earlier.values()))
        if held := next((it for it in self._hard if it.available < estimate.hold <= it.unspent), None):
            obstacle = f"It waits until running jobs and reservations hold less of the {held.budget}."
            if (first_end := self._first_end(submission)) is None:
                return None, obstacle
            ends.append(first_end)
        timing = timer.timing(submission, self._user, self._now, latest_of(ends) if ends else None)
        pool = None if timing else self.growth.pool_for(submission.needs)
        if pool and timer.lacks_only_nodes(submission, self._user, self._now):
            start, why = self.growth.start_in(pool, latest_of(ends) if ends else None)
            return timer.from_start(submission, self._user, self._now, start) if start else None, obstacle or why
        return timing, obstacle if timing else timer.why_not(submission, self._user, self._now)

    def _first_end(self, submission: Submission) -> Range | None:
        """Of the project's running jobs: the soonest that a hold on its budget is settled."""
        plans = self._planned.plans
        own = (it.request.id for it in plans.snapshot.running if it.request.project == submission.project.slug)
        first = min((plans.jobs[task].finish for task in own), key=lambda it: it.likely_s, default=None)
        return moments(first) if first else None

    def _refusal(self, estimate: Estimate) -> str:
        for balance in self._hard:
            if estimate.hold > balance.unspent:
                needed = words.amount(estimate.hold, at_most=True) + " an hour" * (estimate.ceiling is None)
                return f"It may cost {needed}, and the {balance.budget} has {words.amount(balance.unspent)} left."
        return ""


def _likeliest(by_model: Sequence[Appraised], timing: Timing) -> Option | None:
    if timing.models:
        return next((it.option for it in by_model if _alike(it, timing)), None)
    starts = [(it.timing.start.likely, it.option) for it in by_model if it.timing]
    return min(starts, key=lambda it: it[0])[1] if starts else None


def _alike(other: Appraised, timing: Timing) -> bool:
    return other.choice.models == timing.models and (other.option.cluster or "") == timing.cluster


def wait_s(timing: Timing | None, now: datetime) -> float | None:
    """Zero only if it starts now, and None if no start is in sight."""
    if timing is None:
        return None
    return 0 if timing.starts_now else max((timing.start.likely - now).total_seconds(), 1)
