from typing import Any

from django.core.management import call_command
from django.core.management.base import BaseCommand


class Command(BaseCommand):
    help = "The same as `serve forecasts`."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        call_command("serve", "forecasts")
