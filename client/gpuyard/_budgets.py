"""The SDK's calls for budgets, for requests for more, and for a job's time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from gpuyard._errors import ConfigError
from gpuyard._http import segment
from gpuyard._part import Part, without_none
from gpuyard._records import Job, _Record, load

Amount = Decimal | int | float | str


@dataclass(frozen=True, repr=False, eq=False)
class Budget(_Record):
    """Of a team, a project or a job. A job's also names its project."""

    id: int
    team: str | None
    project: str | None
    job: int | None
    amount: Decimal
    top_up: Decimal
    currency: str
    period: str
    hard: bool
    warn_at: Sequence[int]
    period_start: datetime
    period_end: datetime | None
    spent: Decimal
    held: Decimal
    available: Decimal
    forecast: Decimal | None


@dataclass(frozen=True, repr=False, eq=False)
class LimitRequest(_Record):
    """A request for more of a budget or of a quota."""

    id: int
    project: str
    limit: str
    more: Decimal
    unit: str
    lasting: bool
    reason: str
    asked_by: str
    asked_at: datetime
    state: str
    granted: Decimal | None
    answer: str
    decided_by: str


class Budgets(Part):
    def budgets(self, *, project: str | None = None) -> list[Budget]:
        """With `project`: its own and its team's."""
        return [load(Budget, budget) for budget in self._api.pages("/budgets", {"project": project})]

    def set_budget(
        self,
        amount: Amount,
        *,
        period: str | None = None,
        hard: bool | None = None,
        warn_at: Sequence[int] | None = None,
        team: str | None = None,
        project: str | None = None,
        job: int | None = None,
    ) -> Budget:
        """What is not given stays as it is. A new budget is soft, and monthly unless it is a job's."""
        terms = without_none(
            amount=str(amount), period=period, hard=hard, warn_at=None if warn_at is None else [*warn_at]
        )
        return load(Budget, self._api.send("PUT", self._budget_route(team, project, job), terms))

    def delete_budget(self, *, team: str | None = None, project: str | None = None, job: int | None = None) -> None:
        self._api.send("DELETE", self._budget_route(team, project, job))

    def requests(self, *, state: str | None = None) -> list[LimitRequest]:
        """The newest first."""
        return [load(LimitRequest, each) for each in self._api.pages("/requests", {"state": state})]

    def ask_for_more(
        self,
        more: Amount,
        reason: str,
        *,
        budget: int | None = None,
        quota: int | None = None,
        lasting: bool = False,
        project: str | None = None,
    ) -> LimitRequest:
        """Of a budget or a quota's grant, by its id. With neither, of the project's budget, or else its team's."""
        limit = without_none(budget=budget, quota=quota)
        asking = without_none(project=project or (None if limit else self._config.project))
        body = {"more": str(more), "reason": reason, "lasting": lasting} | limit | asking
        return load(LimitRequest, self._api.send("POST", "/requests", body))

    def approve_request(self, request_id: int, *, more: Amount | None = None, answer: str = "") -> LimitRequest:
        return self._answer(
            request_id, "approve", without_none(more=None if more is None else str(more), answer=answer)
        )

    def decline_request(self, request_id: int, *, answer: str = "") -> LimitRequest:
        return self._answer(request_id, "decline", {"answer": answer})

    def withdraw_request(self, request_id: int) -> LimitRequest:
        return self._answer(request_id, "withdraw", {})

    def extend(self, job_id: int, by: timedelta | str | int) -> Job:
        """Give a running job more time: a duration such as "2h", or seconds."""
        body = {"by": round(by.total_seconds()) if isinstance(by, timedelta) else by}
        return load(Job, self._api.send("POST", f"/jobs/{segment(job_id)}/extend", body))

    def _answer(self, request_id: int, verb: str, body: dict[str, Any]) -> LimitRequest:
        return load(LimitRequest, self._api.send("POST", f"/requests/{segment(request_id)}/{verb}", body))

    def _budget_route(self, team: str | None, project: str | None, job: int | None) -> str:
        if len(without_none(team=team, project=project, job=job)) > 1:
            raise ConfigError("Name only one of a team, a project and a job.", code="invalid")
        if team is not None:
            return f"/teams/{segment(team)}/budget"
        return f"{self._project_route(project)}/budget" if job is None else f"/jobs/{segment(job)}/budget"
