"""The SDK's calls for alerts, idle GPUs and the history of readings."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any

from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import Job, _Record, load

if TYPE_CHECKING:
    from gpuyard._times import Moment

Duration = timedelta | str | int


@dataclass(frozen=True, repr=False, eq=False)
class Alert(_Record):
    id: int
    kind: str
    subject: str
    severity: str
    state: str
    title: str
    detail: str
    advice: str
    project: str | None
    team: str | None
    fired_at: datetime
    resolved_at: datetime | None
    acknowledged_by: str
    silenced: bool
    silenced_until: datetime | None


@dataclass(frozen=True, repr=False, eq=False)
class AlertRule(_Record):
    kind: str
    enabled: bool
    threshold: float | None
    unit: str
    for_s: int
    clear_s: int
    condition: str


@dataclass(frozen=True, repr=False, eq=False)
class IdleJob(_Record):
    """A job, or one task of an array, that is flagged as idle or was stopped for it."""

    job: int
    task: int | None
    name: str
    project: str
    owner: str
    simulated: bool
    gpus: float
    idle_s: int
    warned_at: datetime | None
    stops_at: datetime | None
    kept_until: datetime | None
    extensions_left: int
    stopped_at: datetime | None
    won_gpu_seconds: float
    reused_gpu_seconds: float


@dataclass(frozen=True, repr=False, eq=False)
class IdleSavings(_Record):
    stops: int
    won_gpu_hours: float
    reused_gpu_hours: float
    simulated_gpu_hours: float


@dataclass(frozen=True, repr=False, eq=False)
class IdlePolicy(_Record):
    queue: str
    action: str
    flag_after_s: int
    warn_after_s: int
    stop_after_s: int
    startup_s: int
    extension_s: int
    max_extensions: int
    stop_notebooks: bool


class Watching(Part):
    def alerts(self, *, state: str | None = "firing", kind: str | None = None, limit: int | None = 1000) -> list[Alert]:
        """The newest first. `state` is "firing", "resolved", or None for both."""
        return [load(Alert, it) for it in islice(self._api.pages("/alerts", {"state": state, "kind": kind}), limit)]

    def alert(self, alert_id: int) -> Alert:
        return load(Alert, self._api.get(f"/alerts/{segment(alert_id)}"))

    def acknowledge_alert(self, alert_id: int) -> Alert:
        return load(Alert, self._api.send("POST", f"/alerts/{segment(alert_id)}/acknowledge"))

    def silence_alert(self, alert_id: int, duration: Duration) -> Alert:
        """For a duration such as "2h", or seconds. Zero ends the silence."""
        return load(Alert, self._api.send("POST", f"/alerts/{segment(alert_id)}/silence", _plain(for_s=duration)))

    def alert_rules(self) -> list[AlertRule]:
        return [load(AlertRule, rule) for rule in self._api.pages("/alert-rules", {})]

    def change_alert_rule(self, kind: str, **terms: Any) -> AlertRule:
        """Any of `enabled`, `threshold`, `for_s` and `clear_s`."""
        return load(AlertRule, self._api.send("PATCH", f"/alert-rules/{segment(kind)}", _plain(**terms)))

    def idle_jobs(self, *, stopped: bool = False, limit: int | None = 1000) -> list[IdleJob]:
        found = self._api.pages("/idle", {"stopped": "true" if stopped else None})
        return [load(IdleJob, each) for each in islice(found, limit)]

    def idle_savings(self, *, since: "Moment | None" = None) -> IdleSavings:
        """By default, of the last 30 days."""
        return load(IdleSavings, self._api.get("/idle/savings", {"since": _time(since)}))

    def keep_idle(self, job_id: int, duration: Duration | None = None) -> IdleJob:
        """Put off a job's stop for idle GPUs, by default for as long as its queue allows."""
        body = {} if duration is None else _plain(for_s=duration)
        return load(IdleJob, self._api.send("POST", f"/jobs/{segment(job_id)}/idle/keep", body))

    def resume(self, job_id: int) -> Job:
        """A new job that goes on from the checkpoint of one that was stopped for idle GPUs."""
        return load(Job, self._api.send("POST", f"/jobs/{segment(job_id)}/resume"))

    def idle_policies(self) -> list[IdlePolicy]:
        return [load(IdlePolicy, policy) for policy in self._api.pages("/idle/policies", {})]

    def set_idle_policy(self, queue: str, **terms: Any) -> IdlePolicy:
        """What is not given stays as it is, or has its default."""
        return load(IdlePolicy, self._api.send("PUT", f"/queues/{segment(queue)}/idle-policy", _plain(**terms)))

    def delete_idle_policy(self, queue: str) -> None:
        self._api.send("DELETE", f"/queues/{segment(queue)}/idle-policy")

    def job_history(
        self, job_id: int, *, start: "Moment | None" = None, end: "Moment | None" = None, **only: int
    ) -> Mapping[str, Any]:
        """The API's reply as it is. `only` may have `attempt`, `task`, `rank` and `points`."""
        query = {"from": _time(start), "to": _time(end), **only}
        return self._api.get(f"/jobs/{segment(job_id)}/telemetry/history", query)

    def node_history(
        self, name: str, *, start: "Moment | None" = None, end: "Moment | None" = None, points: int | None = None
    ) -> Mapping[str, Any]:
        """The API's reply as it is; by default, for the last hour."""
        return self._api.get(
            f"/nodes/{segment(name)}/history", {"from": _time(start), "to": _time(end), "points": points}
        )


def _plain(**values: Any) -> dict[str, Any]:
    return {key: round(it.total_seconds()) if isinstance(it, timedelta) else it for key, it in values.items()}


def _time(moment: "Moment | None") -> str | None:
    from gpuyard._times import with_zone

    return None if moment is None else with_zone(moment).isoformat()
