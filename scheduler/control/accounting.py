"""The slow round of accounting: what is not a job, and the ends of months."""

from billing.statements.closing import close_months, months_to_close
from scheduler.control.metering import meter_running_jobs
from scheduler.costs.bookings import meter_reservations
from scheduler.costs.storage import meter_storage


def keep_accounts() -> None:
    # Before a month closes, every mark is brought past its end, so that only what was not known yet comes late.
    closing = bool(months_to_close())
    if closing:
        meter_running_jobs(at_once=True)
    meter_reservations(at_once=closing)
    meter_storage(at_once=closing)
    if closing:
        close_months()
