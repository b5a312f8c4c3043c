"""A chore of several steps takes them all, whichever fails."""

from unittest.mock import Mock

import pytest

from portal.workers import tasks


@pytest.mark.parametrize(
    ("chore", "first", "last"),
    [
        (tasks.tidy, "archive_logs", "SessionStore.clear_expired"),
        (tasks.watch_budgets, "alerts.warn_at_thresholds", "stop_jobs_past_ceilings"),
        (tasks.check_sign_ons, "outbox.start_sign_on_checks", "lapse_unconfirmed"),
    ],
    ids=["tidy", "watch_budgets", "check_sign_ons"],
)
def test_a_step_that_fails_starves_no_other(db, monkeypatch, caplog, chore, first, last):
    monkeypatch.setattr(f"portal.workers.tasks.{first}", Mock(side_effect=ValueError("the first")))
    monkeypatch.setattr(f"portal.workers.tasks.{last}", step := Mock(side_effect=ValueError("the last")))
    with pytest.raises(ValueError, match="the first"):
        chore.run()
    step.assert_called_once_with()
    assert "the last" in caplog.text
