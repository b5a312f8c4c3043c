from datetime import timedelta
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser

from portal.local.files import write_private
from portal.tls.authority import Authority
from portal.tls.identity import CertificateError

MAX_DAYS = 825  # Apple's systems refuse a longer one, whoever signed it.


class Command(BaseCommand):
    help = "Has the built-in authority certify a server that `up` does not run, such as a PostgreSQL, Redis or proxy."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("names", nargs="+", metavar="NAME", help="a name or address by which the server is reached")
        parser.add_argument("--out", type=Path, required=True, help="a folder for server.pem, server.key and ca.pem")
        parser.add_argument("--days", type=int, default=365, help="how long it lasts (default: 365)")

    def handle(self, *args: Any, names: list[str], out: Path, days: int, **options: Any) -> None:
        if not 1 <= days <= MAX_DAYS:
            raise CommandError(f"--days must be from 1 to {MAX_DAYS}.")
        try:
            issued = Authority.of(settings.DATA_DIR / "tls").issue(names, timedelta(days=days))
            out.mkdir(parents=True, exist_ok=True)
            write_private(out / "server.key", issued.key_pem)
            (out / "server.pem").write_text(issued.chain_pem)
            (out / "ca.pem").write_text(issued.authority_pem)
        except CertificateError as error:
            raise CommandError(str(error)) from None
        except OSError as error:
            raise CommandError(f"Cannot use {error.filename or out}: {error.strerror}.") from None
        self.stdout.write(f"{out}/server.pem is for {', '.join(issued.names)}, until {issued.expires_at:%Y-%m-%d}.")
