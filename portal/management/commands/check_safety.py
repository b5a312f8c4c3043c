from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from portal.safety.verdict import judge


class Command(BaseCommand):
    help = "Lists what is unsafe in the settings, each with its fix. It exits with 1 if production would refuse them."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        verdict = judge()
        if settings.GPUYARD_TRIAL:
            self.stdout.write("GPUYARD_TRIAL is on, so jobs need not be isolated, and no risk stops a start.")
        for risk in verdict.accepted:
            self.stdout.write(f"Accepted: [{risk.name}] {risk.reason}")
        if reasons := verdict.reasons():
            self.stdout.write(reasons)
        if verdict.refused:
            raise CommandError("Outside a trial, GPUyard does not start with these settings.")
        self.stdout.write("No other risk was found." if verdict.accepted else "No risk was found.")
