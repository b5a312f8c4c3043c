"""The job page's forecast, and the quote that the job was ordered from."""

from typing import Any

from marketplace.quoting.forecasts import add_missing_forecast, current_forecast
from marketplace.quoting.models import Outcome
from scheduler.jobs.models import Job


def forecast_context(job: Job) -> dict[str, Any]:
    add_missing_forecast(job)
    quoted = Outcome.objects.filter(job=job, quote__isnull=False).exclude(expected=None, ceiling=None)
    return {"forecast": current_forecast(job), "outcome": quoted.first()}
