import os
from typing import Any

from django.core.management.base import BaseCommand

from marketplace.quoting.worker import Worker
from portal.safety.verdict import require_safety


class Command(BaseCommand):
    help = "Keeps the forward plans that quotes read, and the forecasts of jobs, fresh. It runs until it is stopped."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        require_safety()
        os.nice(10)  # On a busy machine, the tick and metering go first.
        Worker().run()
