"""Holds what the API says against evidence from outside the product. Each function gives what is wrong."""

from collections import defaultdict
from datetime import datetime
from itertools import combinations

_CLOCK_ERROR_S = 0.05
_MOST_LOSSES = 5
# The API lists no attempts of an array.
_ATTEMPTS = """
SELECT a.job_id, coalesce(t.index, 0), a.number, json_build_object(
    'reason', a.reason, 'started_at', a.started_at, 'ended_at', a.ended_at, 'losses', t.losses,
    'members', (
        SELECT json_agg(json_build_object('rank', rank, 'vanished', ending = 'vanished', 'gpus', ARRAY(
            SELECT uuid FROM scheduler_claim JOIN scheduler_device d ON d.id = device_id WHERE member_id = m.id
        )) ORDER BY rank) FROM scheduler_member m WHERE attempt_id = a.id
    )
) FROM scheduler_attempt a JOIN scheduler_task t ON t.id = a.task_id
"""


class Accounts:
    """What the pool says of every job, its attempts and its log."""

    def __init__(self, pool):
        self.jobs = {job["id"]: job for job in pool.all("jobs?limit=1000")}
        self.logs = {job_id: pool.all(f"jobs/{job_id}/logs?limit=10000") for job_id in self.jobs}
        self.attempts = {(job, task, number): attempt for job, task, number, attempt in pool.sql(_ATTEMPTS)}

    def attempt_of(self, run):
        return self.attempts[run.job, run.task, run.attempt]


def judge(orders, runs, accounts):
    yield from _ends(orders, runs, accounts)
    if unknown := [run for run in runs if (run.job, run.task, run.attempt) not in accounts.attempts]:
        yield from (f"{run} ran, and the API has no such attempt." for run in unknown)
        return
    yield from _runs(runs, accounts)
    yield from _gpus(runs)
    yield from _logs(runs, accounts)


def overbilled_s(runs, accounts):
    """For each attempt whose programs ended by themselves, how long after that it was still charged."""
    by_attempt = defaultdict(list)
    for run in runs:
        by_attempt[run.job, run.task, run.attempt].append(run)
    return [
        _unix(accounts.attempts[key]["ended_at"]) - max(run.last_seen for run in own)
        for key, own in by_attempt.items()
        if accounts.attempts[key]["reason"] == "completed"
    ]


def _ends(orders, runs, accounts):
    accepted = sorted(order.id for order in orders)
    if accepted != sorted(accounts.jobs):
        yield f"The API accepted the jobs {accepted}, and lists {sorted(accounts.jobs)}."
        return
    finished = {(run.job, run.task, run.attempt, run.rank) for run in runs if run.exited}
    for order in orders:
        job = accounts.jobs[order.id]
        if (job["state"], job["reason"]) not in order.ends and not _is_excused(job, accounts):
            yield f"Job {order.id} ({order.kind}) is {job['state']}, for {job['reason']}: {job['message']}"
        if "max_cost" in order.document and float(job["cost"]) > float(order.document["max_cost"]):
            yield f"Job {order.id} was billed {job['cost']}, above its max_cost."
    for key, attempt in accounts.attempts.items():
        if attempt["reason"] == "completed" and any((*key, it["rank"]) not in finished for it in attempt["members"]):
            yield f"Job {key[0]} (task {key[1]}, attempt {key[2]}) counts as completed, and a program did not finish."


def _is_excused(job, accounts):
    """Both ends are as the manual says: it lost its node too often, or a disk filled and cleared as it started."""
    losses = [attempt["losses"] for key, attempt in accounts.attempts.items() if key[0] == job["id"]]
    if job["reason"] == "start_failed":
        return "no space left on device" in job["message"].lower()
    return job["reason"] == "node_lost" and max(losses) > _MOST_LOSSES


def _runs(runs, accounts):
    for run in runs:
        attempt = accounts.attempt_of(run)
        if run.starts != 1:
            yield f"{run} was started {run.starts} times."
        if run.gpus != set(claimed := attempt["members"][run.rank]["gpus"]):
            yield f"{run} saw the GPUs {sorted(run.gpus)}, and had claimed {claimed}."
        if run.began < _unix(attempt["started_at"]) - _CLOCK_ERROR_S:
            yield f"{run} began before its attempt."
        free_s = run.last_seen - _unix(attempt["ended_at"])
        if free_s > _CLOCK_ERROR_S and not _was_given_up(run, accounts):
            yield f"{run} ran for {free_s:.2f} s after its attempt's end, unclaimed and unbilled."


def _gpus(runs):
    """A cut-off host's stale programs count too."""
    for one, other in combinations([run for run in runs if run.gpus], 2):
        if one.gpus & other.gpus and one.began < other.last_seen and other.began < one.last_seen:
            yield f"{one} and {other} ran at once on {sorted(one.gpus & other.gpus)}."


def _logs(runs, accounts):
    stored = defaultdict(list)
    for job_id, lines in accounts.logs.items():
        if [line["seq"] for line in lines] != list(range(1, len(lines) + 1)):
            yield f"The log of job {job_id} is not numbered from 1 without a gap."
        for line in lines:
            if line["stream"] != "system":
                stored[job_id, line["text"].partition(" ")[0], line["stream"]].append(line["text"])
    for run in runs:
        # The server takes no more from a member that it has given up, so that log may end early.
        least = 0 if _was_given_up(run, accounts) else run.steps
        for stream, padding in (("stdout", " " + "0" * 500), ("stderr", "")):
            texts = stored.pop((run.job, run.tag, stream), [])
            wrong = [n for n, text in enumerate(texts, 1) if text != f"{run.tag} {n}{padding}"]
            if wrong:
                yield f"Line {wrong[0]} of the {stream} of {run} is {texts[wrong[0] - 1][:40]!r}."
            elif not least <= len(texts) <= run.steps + (not run.exited):
                yield f"{run} printed {run.steps} lines to {stream}, and its log has {len(texts)}."
    for (job_id, _, stream), texts in stored.items():
        yield f"The {stream} of job {job_id} has a line that no program owns to: {texts[0][:200]!r}."


def _was_given_up(run, accounts):
    return accounts.attempt_of(run)["members"][run.rank]["vanished"]


def _unix(text):
    return datetime.fromisoformat(text).timestamp()
