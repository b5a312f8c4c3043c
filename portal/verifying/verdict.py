"""Runs every check of the pool's records, in short snapshots that lock nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from portal.verifying import books, ends, holdings, hosts, logs
from portal.verifying.rules import Finding, Kind, rows, snapshot

# A claim's two ends are timed by different processes, which may be on different machines.
CLOCK_SLACK_S = 1.0
# Longer than an agent goes on sending its last readings when it cannot take new ones.
PATIENCE_S = 75.0
MOST_OF_A_KIND = 100
_JOBS_AT_ONCE, _DEVICES_AT_ONCE = 1_000, 200
_JOBS = """
SELECT id FROM scheduler_job WHERE id > %(after)s AND (ended_at IS NULL OR ended_at >= %(since)s)
ORDER BY id LIMIT %(most)s
"""
_DEVICES = "SELECT id FROM scheduler_device WHERE id > %(after)s ORDER BY id LIMIT %(most)s"


@dataclass
class Verdict:
    checked: Counter[str] = field(default_factory=Counter)
    counts: Counter[Kind] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)  # the first of each kind
    unheard_nodes: list[str] = field(default_factory=list)

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.counts[finding.kind] += 1
            if self.counts[finding.kind] <= MOST_OF_A_KIND:
                self.findings.append(finding)

    def as_json(self) -> dict[str, Any]:
        return {
            "sound": not self.counts,
            "checked": dict(self.checked),
            "unheard_nodes": self.unheard_nodes,
            "counts": {kind.code: count for kind, count in self.counts.items()},
            "findings": [
                {"code": it.kind.code, "subject": it.subject, "detail": it.detail, "advice": it.kind.advice}
                for it in self.findings
            ],
        }


def verify_pool(
    *,
    since: datetime | None = None,
    idle: bool = False,
    open_logs: bool = True,
    clock_slack_s: float = CLOCK_SLACK_S,
    patience_s: float = PATIENCE_S,
) -> Verdict:
    """`since` leaves out jobs that ended before it. With `idle`, a job that has not ended is a finding."""
    values = {"since": since or datetime.min.replace(tzinfo=UTC), "slack": timedelta(seconds=clock_slack_s)}
    verdict = Verdict(checked=Counter(dict.fromkeys(("jobs", "gpus", "log_lines", "nodes"), 0)))
    census = hosts.Census()
    with snapshot():
        for rule in (*holdings.OF_THE_POOL, ends.ACCEPTED, *[ends.IDLE] * idle):
            verdict.add(rule.findings(values))
    for devices in _batches(_DEVICES, values, _DEVICES_AT_ONCE):
        with snapshot():
            for rule in (holdings.OF_DEVICES, holdings.OF_SLICES):
                verdict.add(rule.findings(values | {"devices": devices}))
        verdict.checked["gpus"] += len(devices)
    for jobs in _batches(_JOBS, values, _JOBS_AT_ONCE):
        _check_jobs(verdict, jobs, values, open_logs)
    verdict.add(census.findings(patience_s))
    verdict.checked["nodes"], verdict.unheard_nodes = hosts.who_has_spoken()
    return verdict


def _check_jobs(verdict: Verdict, jobs: list[int], values: dict[str, Any], open_logs: bool) -> None:
    with snapshot():
        # Retention may have deleted some since they were listed, and their ledger lines stay.
        jobs = [job_id for (job_id,) in rows("SELECT id FROM scheduler_job WHERE id = ANY(%(ids)s)", {"ids": jobs})]
        values = values | {"jobs": jobs, "references": [f"job:{job_id}" for job_id in jobs]}
        for rule in (*ends.OF_JOBS, *books.OF_JOBS, *logs.OF_JOBS):
            verdict.add(rule.findings(values))
        lines, findings = logs.read_logs(jobs) if open_logs else (0, [])
    verdict.add(findings)
    verdict.checked.update(jobs=len(jobs), log_lines=lines)


def _batches(query: str, values: dict[str, Any], size: int) -> Iterator[list[int]]:
    after = 0
    while True:
        ids = [row_id for (row_id,) in rows(query, values | {"after": after, "most": size})]
        if ids:
            yield ids
        if len(ids) < size:  # Asking again could chase new jobs for ever.
            return
        after = ids[-1]
