import os
import signal
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.utils.module_loading import import_string

from portal.roles.options import RoleError
from portal.safety.verdict import require_safety

# By name, so that each process loads only its own code.
ROLES = {
    "web": "portal.roles.web.serve",
    "scheduler": "portal.roles.workers.scheduler",
    "chores": "portal.roles.workers.chores",
    "beat": "portal.roles.workers.beat",
    "forecasts": "portal.roles.workers.forecasts",
    "gateway": "portal.roles.gateway.serve",
}


class Command(BaseCommand):
    help = "Runs one role of the control plane in the foreground, as the environment configures it. SIGTERM stops it."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("role", choices=ROLES)

    def handle(self, *args: Any, role: str, **options: Any) -> None:
        # A container's first process ignores a signal that has no handler. uvicorn and Celery add their own later.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: os._exit(0))
        try:
            require_safety()
            import_string(ROLES[role])()
        except (RoleError, ImproperlyConfigured) as error:
            raise CommandError(str(error)) from None
