"""Every fault once, under a few dozen real jobs. benchmarks/drill.py is the long form."""

import copy
from dataclasses import replace

import pytest

from tests.drill.judging import judge
from tests.drill.running import EVERY_FAULT, run_drill

pytestmark = [pytest.mark.docker, pytest.mark.drill]


@pytest.fixture(scope="module")
def outcome():
    return run_drill(seed=1, jobs=30)


def test_every_fault_bites_and_nothing_is_lost(outcome):
    assert outcome.wrongs == []
    assert sorted(name for name, _ in outcome.proofs) == sorted(fault.__name__ for fault in EVERY_FAULT)
    checked = outcome.figures["verify_pool"]
    assert (checked["jobs"], checked["log_lines"]) == (30 + len(EVERY_FAULT), outcome.figures["log lines"])


def test_the_judge_sees_what_the_evidence_contradicts(outcome):
    orders, runs, accounts = outcome.evidence
    run = next(it for it in runs if it.gpus and it.steps > 2 and accounts.attempt_of(it)["reason"] == "completed")
    others = [it for it in runs if it is not run]

    def with_run(**changes):
        return "\n".join(judge(orders, [*others, replace(run, **changes)], accounts))

    def with_log(change):
        changed = copy.copy(accounts)
        changed.logs = accounts.logs | {run.job: change(accounts.logs[run.job])}
        return "\n".join(judge(orders, runs, changed))

    first = next(line for line in accounts.logs[run.job] if line["text"] == f"{run.tag} 1")
    assert "Line 1 of the stderr" in with_log(lambda lines: [line for line in lines if line is not first])
    assert "Line 2 of the stderr" in with_log(lambda lines: [first, *lines])
    assert f"printed {run.steps + 1} lines" in with_run(steps=run.steps + 1)
    assert "was started 2 times" in with_run(starts=2)
    assert "did not finish" in with_run(exited=False)
    assert "saw the GPUs ['other']" in with_run(gpus=frozenset(["other"]))
    assert "unclaimed and unbilled" in with_run(last_seen=run.last_seen + 3600)
    assert "ran at once" in "\n".join(judge(orders, [*runs, run], accounts))
    assert "The API accepted" in "\n".join(judge(orders[1:], runs, accounts))
