from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser

from portal.demo.fleet import demo_fleet
from portal.local.address import Address
from portal.local.data_folder import DataFolder
from portal.local.errors import StackError
from portal.local.fleet import read_fleet
from portal.local.stack import Stack


def port_number(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 65_535):
        raise ArgumentTypeError(f"{text!r} is not a number from 1 to 65535")
    return int(text)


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

    def handle(self, *args: Any, **options: Any) -> None:
        usual_data = Path(f"{settings.DATA_DIR}-demo") if options["demo"] else settings.DATA_DIR
        try:
            fleet = read_fleet(options["fleet"]) if options["fleet"] else {}
            demo_nodes = demo_fleet() if options["demo"] else {}
            if twice := sorted(fleet.keys() & demo_nodes.keys()):
                raise StackError(f"--fleet lists a node {twice[0]}, which the demo has too. Rename it in the list.")
            Stack(
                data=DataFolder((options["data"] or usual_data).expanduser().resolve()),
                address=Address.resolve(options["listen"], options["port"]),
                runtime=options["runtime"],
                gateway_port=options["gateway_port"],
                fleet=demo_nodes | fleet,
                demo=options["demo"],
            ).run()
        except StackError as error:
            raise CommandError(str(error)) from error
