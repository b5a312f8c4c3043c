"""What every start needs in the database: an administrator, their token, and agents for this host and the fleet."""

import re
import socket
from collections.abc import Mapping
from pathlib import Path

from django.conf import settings
from django.db import transaction
from redis import RedisError

from agents.protocol import Credentials, Inventory
from billing.currency import currency_conflict
from portal.demo import furnishing
from portal.demo.cloud import open_cloud
from portal.local.errors import StackError
from portal.local.files import write_private
from portal.local.fleet import CLOUD_FOLDER, by_agent
from portal.local.handover import BootstrapReply, BootstrapRequest
from portal.roles.founding import first_operator, found_pool, new_password, write_client_config
from projects.actor import SYSTEM
from projects.models import User
from scheduler.inventory import broker
from scheduler.inventory.models import Agent, Node
from scheduler.inventory.services import declare_storage, record_inventory, register_agent, retire_simulated_nodes


def provide(request: BootstrapRequest) -> BootstrapReply:
    data: Path = settings.DATA_DIR
    host_name = _host_name(data / "agent")
    if host_name in request.fleet:
        raise StackError(f"--fleet lists a node {host_name}, which is this host's name. Rename it in the list.")
    if conflict := currency_conflict():
        raise StackError(conflict)
    unfurnished = request.demo and not furnishing.is_demo()
    if unfurnished and User.objects.exists():
        raise StackError(f"The pool in {data} is in use, and a demo cannot be undone. Give another --data.")
    try:
        broker.connection().ping()
    except RedisError as error:
        raise StackError(f"Cannot reach the Redis that REDIS_URL names: {error}") from error

    # Files are written before the commit, so a start that is cut short never leaves a password that nobody knows.
    with transaction.atomic():
        if unfurnished:
            furnishing.set_rates()
        administrator = first_operator() or _first_start(data / "admin-password")
        token = write_client_config(administrator, data / "client.toml", request.url)

        retire_simulated_nodes(actor=SYSTEM, keep=request.fleet)
        _provide_agent(host_name, data / "agent", request.url, {host_name: request.host}, simulated=False)
        for folder, nodes in by_agent(request.fleet, demo=request.demo).items():
            _provide_agent(f"simulated-{folder}", data / folder, request.url, nodes, simulated=True)
        (data / "storage").mkdir(mode=0o711, exist_ok=True)
        declare_storage(actor=SYSTEM, name="local", path=str(data / "storage"), agent_name=host_name)
        if request.demo:
            Agent.objects.filter(name=f"simulated-{CLOUD_FOLDER}").update(cluster=open_cloud())
        if unfurnished:
            furnishing.furnish(administrator)

    password = _read(data / "admin-password").strip()
    return BootstrapReply(
        username=administrator.username,
        password=password if administrator.check_password(password) else None,
        token=token,
        nodes=[host_name, *request.fleet],
        demo_users=furnishing.USERS_TO_TRY if request.demo else [],
    )


def _first_start(password_file: Path) -> User:
    password = new_password()
    write_private(password_file, f"{password}\n")
    return found_pool(password)


def _host_name(state: Path) -> str:
    """Chosen once, because a container's host name changes and the node must stay the same."""
    try:
        return Credentials.model_validate_json(_read(state / "credentials.json")).name
    except ValueError:
        return re.sub(r"[^A-Za-z0-9._-]", "-", socket.gethostname()).lstrip("._-") or "local"


def _provide_agent(name: str, state: Path, url: str, nodes: Mapping[str, Inventory], *, simulated: bool) -> None:
    # Issued anew each time, since they hold addresses that the options may have changed.
    credentials = register_agent(actor=SYSTEM, name=name, server_url=url, simulated=simulated)
    state.mkdir(mode=0o711, exist_ok=True)
    write_private(state / "credentials.json", credentials.model_dump_json(indent=2))

    # Known before the API opens, so that no job is refused for want of a node that is about to join.
    agent = Agent.objects.get(name=name)
    known = set(Node.objects.filter(agent=agent, retired=False).values_list("name", flat=True))
    for node_name, inventory in nodes.items():
        if node_name not in known:
            record_inventory(agent, node_name, inventory)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        return ""
