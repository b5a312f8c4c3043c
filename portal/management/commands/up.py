from pathlib import Path
from typing import Any, Literal

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser

from portal.demo.fleet import cloud_fleet, demo_fleet
from portal.local.address import Address
from portal.local.data_folder import DataFolder, TlsChoice
from portal.local.errors import StackError
from portal.local.fleet import read_fleet
from portal.local.ports import port_number
from portal.local.stack import Stack


def tls_choice(options: dict[str, Any]) -> TlsChoice | Literal[False] | None:
    # Links are not followed, since a renewal often points one at a new file.
    certificate, key, ca = (
        it and it.expanduser().absolute() for it in map(options.get, ("tls_cert", "tls_key", "tls_ca"))
    )
    if (key or ca) and not certificate:
        raise StackError("--tls-key and --tls-ca go with --tls-cert. For the built-in authority, give --tls alone.")
    if not (options["tls"] or certificate):
        return False if options["no_tls"] else None
    if options["no_tls"]:
        raise StackError("--no-tls cannot go with --tls or --tls-cert.")
    return TlsChoice(certificate=certificate, key=key or certificate, ca=ca)


def production_choice(options: dict[str, Any]) -> bool | None:
    for_trials = [it for it in ("no_production", "fleet", "demo", "no_tls") if options[it]]
    if options["production"] and for_trials:
        raise StackError(f"--{for_trials[0].replace('_', '-')} is for trials, and cannot go with --production.")
    if options["production"]:
        return True
    return False if for_trials or options["runtime"] == "process" else None


class Command(BaseCommand):
    help = "Starts all of GPUyard on this machine, in the foreground. Ctrl-C stops it."
    # The database and keys that the checks would look at do not exist yet. Migrating runs them, once they do.
    requires_system_checks = []
    suppressed_base_arguments = {
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--no-color",
        "--force-color",
        "--version",
    }

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=port_number, default=8000, help="the portal's port (default: 8000)")
        parser.add_argument(
            "--gateway-port",
            type=port_number,
            metavar="PORT",
            help="the port of services and notebooks (default: as last time, else the portal's plus 10000)",
        )
        parser.add_argument(
            "--listen",
            metavar="ADDRESS",
            default="127.0.0.1",
            help="the address to listen on, such as 0.0.0.0 to let other hosts in (default: 127.0.0.1)",
        )
        parser.add_argument("--data", metavar="FOLDER", type=Path, help="where everything is kept (default: .gpuyard)")
        parser.add_argument(
            "--runtime",
            choices=["auto", "docker", "process"],
            default="auto",
            help="how this host runs jobs (default: auto, which is docker if an engine answers)",
        )
        parser.add_argument("--fleet", metavar="NODES.csv", type=Path, help="add the simulated nodes of a node list")
        parser.add_argument(
            "--demo",
            action="store_true",
            help="add a simulated cluster with teams, a month of history and live work (default data: .gpuyard-demo)",
        )
        parser.add_argument(
            "--tls",
            action="store_true",
            help="encrypt every connection, with a built-in certificate authority; later starts keep it",
        )
        parser.add_argument("--tls-cert", metavar="FILE", type=Path, help="do so with a certificate of your own")
        parser.add_argument("--tls-key", metavar="FILE", type=Path, help="its key (default: in the same file)")
        parser.add_argument("--tls-ca", metavar="FILE", type=Path, help="its root, unless every system trusts that")
        parser.add_argument("--no-tls", action="store_true", help="go back to plain connections")
        parser.add_argument(
            "--production",
            action="store_true",
            help="no trial: TLS, isolated jobs only, and no unsafe setting; later starts keep it",
        )
        parser.add_argument("--no-production", action="store_true", help="go back to a trial")
        parser.add_argument("--new-key", action="store_true", help="encrypt all stored data again, under a new key")

    def handle(self, *args: Any, **options: Any) -> None:
        usual_data = Path(f"{settings.DATA_DIR}-demo") if options["demo"] else settings.DATA_DIR
        try:
            production = production_choice(options)
            fleet = read_fleet(options["fleet"]) if options["fleet"] else {}
            demo_nodes = demo_fleet() | cloud_fleet() if options["demo"] else {}
            if twice := sorted(fleet.keys() & demo_nodes.keys()):
                raise StackError(f"--fleet lists a node {twice[0]}, which the demo has too. Rename it in the list.")
            Stack(
                data=DataFolder((options["data"] or usual_data).expanduser().resolve()),
                address=Address.resolve(options["listen"], options["port"]),
                runtime=options["runtime"],
                gateway_port=options["gateway_port"],
                fleet=demo_nodes | fleet,
                demo=options["demo"],
                tls=tls_choice(options),
                production=production,
                new_key=options["new_key"],
            ).run()
        except StackError as error:
            raise CommandError(str(error)) from error
