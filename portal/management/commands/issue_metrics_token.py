from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import transaction

from portal.local.files import write_private
from portal.roles.founding import first_operator
from projects.actor import SYSTEM
from projects.crypto import digest
from projects.models import ApiToken
from projects.scopes import Scope
from projects.services.accounts import create_token


class Command(BaseCommand):
    help = "Keeps a token that can only read /metrics in a file, for Prometheus. One that still works is left there."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="its owner and its group can read it")

    @transaction.atomic
    def handle(self, *args: Any, file: Path, **options: Any) -> None:
        if not (operator := first_operator()):
            raise CommandError("The pool has no operator yet. Run `gpuyard-server setup` first.")
        working = ApiToken.objects.filter(
            user__is_superuser=True, user__is_active=True, revoked_at=None, expires_at=None
        )
        try:
            if file.exists() and working.filter(digest=digest(file.read_text(errors="replace").strip())).exists():
                self.stdout.write(f"The token in {file} still works.")
                return
            write_private(file, create_token(actor=SYSTEM, user=operator, name="prometheus", scopes=[Scope.METRICS])[1])
            file.chmod(0o640)
        except OSError as error:
            raise CommandError(f"Cannot write {file}: {error.strerror}.") from None
        self.stdout.write(f"Wrote {file}, with a token of {operator.username} that can only read /metrics.")
