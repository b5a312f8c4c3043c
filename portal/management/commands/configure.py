import pwd
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from portal.install.errors import InstallError
from portal.install.first_settings import GATEWAY_PORT, PORT, Wishes
from portal.install.site import USUAL_DATA, Site
from portal.local.ports import port_number
from portal.tls.identity import CertificateError, Identity
from projects.authority import fingerprint

_WISHES = ("name", "port", "gateway_port", "gateway_domain", "compose")


class Command(BaseCommand):
    help = (
        "Writes a control plane's settings, with new keys and passwords, and its certificates. "
        "Run with no name, it keeps the settings, and renews the files that follow from them."
    )
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", nargs="?", help="the name by which people and hosts reach this machine")
        parser.add_argument("--port", type=port_number, help=f"the portal's (default: {PORT})")
        parser.add_argument(
            "--gateway-port", type=port_number, metavar="PORT", help=f"the gateway's (default: {GATEWAY_PORT})"
        )
        parser.add_argument("--gateway-domain", metavar="DOMAIN", help="a domain whose every name leads here")
        parser.add_argument("--compose", action="store_true", help="also set up PostgreSQL, Prometheus and Grafana")
        parser.add_argument("--data", type=Path, metavar="FOLDER", help="for files (default: /var/lib/gpuyard)")
        parser.add_argument(
            "--folder", type=Path, default=Path("/etc/gpuyard"), help="where it writes (default: /etc/gpuyard)"
        )
        parser.add_argument("--user", default="gpuyard", help="who runs the services (default: gpuyard)")

    def handle(self, *args: Any, folder: Path, data: Path | None, user: str, **options: Any) -> None:
        try:
            account = pwd.getpwnam(user)
        except KeyError:
            raise CommandError(f"There is no user {user}. Make one with: useradd --system {user}") from None
        site = Site(folder.absolute(), account.pw_uid, account.pw_gid)
        wishes = {name: options[name] for name in _WISHES if options[name]}
        try:
            identity = self._configure(site, wishes, data)
        except (InstallError, CertificateError) as error:
            raise CommandError(str(error)) from None
        except OSError as error:
            advice = " Run this as root." if isinstance(error, PermissionError) else ""
            raise CommandError(f"Cannot use {error.filename or folder}: {error.strerror}.{advice}") from None
        self.stdout.write(f"The settings are in {site.settings_file}. Keep a copy of it away from this machine.")
        self.stdout.write(f"The certificate is for {', '.join(identity.names)}, until {identity.expires_at:%Y-%m-%d}.")
        if identity.authority:
            self.stdout.write(f"Its authority's fingerprint is {fingerprint(identity.authority)}")

    def _configure(self, site: Site, wishes: dict[str, Any], data: Path | None) -> Identity:
        if site.settings_file.exists():
            if wishes.keys() - {"compose"} or data:
                raise InstallError(
                    f"{site.settings_file} exists, and its keys must stay. To change something, edit it, "
                    "and then run `configure` with no name."
                )
            return site.renew(**wishes)
        if "name" not in wishes:
            raise InstallError("Give the name by which people and hosts reach this machine, such as gpus.example.com.")
        return site.found(Wishes(**wishes), (data or USUAL_DATA).absolute())
