import os
from pathlib import Path
from typing import Any, cast

from django.conf import settings
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.core.files.storage import default_storage
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import transaction

from billing.currency import currency_conflict
from portal.config.startup import require_keys
from portal.roles import database, founding
from portal.roles.options import RoleError
from portal.safety.verdict import require_safety
from projects.errors import Refusal
from projects.models import User
from projects.sealing.storage import Sealed
from projects.sealing.store_mark import store_mark


def _require_file_storage() -> None:
    try:
        store_mark()
    except OSError as error:
        place = cast(Sealed, default_storage).place
        raise RoleError(f"Cannot keep files in {place}: {error.__cause__ or error}") from None


class Command(BaseCommand):
    help = "Migrates the database, and gives a new pool its administrator, project and rates. It is safe to repeat."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--wait", type=int, default=120, metavar="SECONDS", help="how long to wait for the database (default: 120)"
        )
        parser.add_argument(
            "--client-config", type=Path, metavar="FILE", help="write a client.toml with the administrator's token"
        )

    def handle(self, *args: Any, wait: int, client_config: Path | None, **options: Any) -> None:
        if client_config and not settings.GPUYARD_PUBLIC_URL:
            raise CommandError("--client-config needs GPUYARD_PUBLIC_URL, the address that the client is to use.")
        try:
            require_safety()
            require_keys()
            database.wait_for_database(wait)
            _require_file_storage()
            with database.only_setup():
                database.migrate()
                if conflict := currency_conflict():
                    raise RoleError(conflict)
                administrator = founding.first_operator() or self._found_pool()
                if client_config:
                    self._write_client_config(administrator, client_config)
        except (RoleError, Refusal, ImproperlyConfigured) as error:
            raise CommandError(str(error)) from None
        self.stdout.write("The database is ready.")

    @transaction.atomic
    def _found_pool(self) -> User:
        chosen = os.environ.get("GPUYARD_ADMIN_PASSWORD", "")
        password = chosen or founding.new_password()
        try:
            validate_password(password)
        except ValidationError as error:
            raise RoleError(f"GPUYARD_ADMIN_PASSWORD will not do. {' '.join(error.messages)}") from None
        administrator = founding.found_pool(password)
        # Said before the commit, so a run that is cut short never leaves a password that nobody knows.
        told = "GPUYARD_ADMIN_PASSWORD" if chosen else f"{password}\nIt is shown only this once."
        self.stdout.write(f"Made the administrator {administrator.username}. Password: {told}")
        self.stdout.flush()
        return administrator

    @transaction.atomic
    def _write_client_config(self, administrator: User, path: Path) -> None:
        try:
            founding.write_client_config(administrator, path, settings.GPUYARD_PUBLIC_URL)
        except OSError as error:
            raise RoleError(f"Cannot write {path}: {error.strerror}.") from None
        self.stdout.write(f"Wrote {path}, with a token of {administrator.username}.")
