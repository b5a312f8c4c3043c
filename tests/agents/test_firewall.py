"""The firewall's rules in a real kernel: a host with two projects' bridges, and a world beyond it, all made up."""

import select
import socket
import subprocess
from contextlib import ExitStack
from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest

from agents.errors import CannotStart
from agents.protocol import TUNNEL_PORT, Destination, NetworkRules
from agents.runtimes import names
from agents.runtimes.docker import firewall as firewall_module
from agents.runtimes.docker.firewall import Firewall
from agents.runtimes.docker.ruleset import Bridge
from tests.support.namespaces import inside, ip, namespace, reached

pytestmark = pytest.mark.docker  # It needs root and iptables, as an engine does.

BRIDGES = {"vision": Bridge("gy-vision", "10.91.1.0/24"), "speech": Bridge("br-early", "10.91.2.0/24")}
TARGETS = {
    "api": ("10.90.0.2", 8000),
    "database": ("10.90.0.2", 5432),
    "mirror": ("10.90.0.3", 443),
    "mirror's other port": ("10.90.0.3", 8000),
    "site": ("10.90.0.4", 443),
    "other host": ("10.90.0.5", 8000),
    "resolver": ("10.90.0.6", 53),
    "other resolver": ("10.90.0.5", 53),
    "link-local": ("169.254.7.7", 8000),
    "host": ("10.90.0.1", 8000),
    "host on the bridge": ("10.91.1.1", 8000),
    "host in IPv6": ("fe80::1%eth0", 8000),
    "own job": ("10.91.1.3", 8000),
    "other project": ("10.91.2.2", 8000),
}
ALWAYS = {"api", "resolver", "own job"}
OPEN = ALWAYS | {"mirror", "mirror's other port", "site", "other resolver"}


def to(host, port=None):
    return Destination(host=host, ports=port and (port, port))


def rules(**changes):
    return NetworkRules(**{"sealed": [to(*TARGETS["database"])], "closed": [to("10.90.0.5")]} | changes)


class Programs:
    """Runs the firewall's script in the made-up host, where the agent would run it through the engine."""

    def __init__(self, host):
        self.host, self.path, self.runs = host, "/usr/sbin:/usr/bin:/sbin:/bin", 0

    def run(self, command, *, folders, failure, **_):
        self.runs += 1
        script = command[2].replace("/rules", str(folders["/rules"])).replace("=/lock", f"={folders['/rules']}/lock")
        script = f"PATH={self.path}\n{script}"
        done = subprocess.run(self._there("sh", "-c", script, *command[3:]), capture_output=True, text=True)
        if done.returncode:
            raise CannotStart(f"{failure}: {done.stderr}")

    def listing(self):
        return subprocess.check_output(self._there("iptables", "-t", "mangle", "-S"), text=True)

    def empty(self):
        for tool in ("iptables", "ip6tables"):
            subprocess.run(self._there("sh", "-c", f"{tool} -t mangle -F && {tool} -t mangle -X"), check=True)

    def _there(self, *command):
        return ["nsenter", f"--net=/run/netns/{self.host}", *command]


@pytest.fixture(scope="module")
def world():
    with ExitStack() as held:
        host, outside, job, friend, stranger = (held.enter_context(namespace()) for _ in range(5))
        inside(host, lambda: open("/proc/sys/net/ipv4/ip_forward", "wb", buffering=0).write(b"1"))  # noqa: SIM115
        ip(host, f"link add up0 type veth peer name eth0 netns {outside}", "address add 10.90.0.1/24 dev up0")
        ip(host, "link set up0 up", "route add 169.254.7.7 dev up0")
        ip(outside, *(f"address add 10.90.0.{n}/24 dev eth0" for n in range(2, 7)), "address add 169.254.7.7 dev eth0")
        ip(outside, "link set eth0 up", "route add default via 10.90.0.1")
        for number, (bridge, members) in enumerate(zip(BRIDGES.values(), ([job, friend], [stranger]), strict=True), 1):
            name = bridge.interface
            ip(
                host,
                f"link add {name} type bridge",
                f"link set {name} up",
                f"address add 10.91.{number}.1/24 dev {name}",
            )
            ip(host, f"address add fe80::1/64 dev {name} nodad")
            for place, member in enumerate(members, 2):
                port = f"port{number}{place}"
                ip(
                    host,
                    f"link add {port} type veth peer name eth0 netns {member}",
                    f"link set {port} master {name} up",
                )
                ip(member, f"address add 10.91.{number}.{place}/24 dev eth0", "link set eth0 up")
                ip(member, f"address add fe80::{place}/64 dev eth0 nodad", f"route add default via 10.91.{number}.1")
        both = {"family": socket.AF_INET6, "dualstack_ipv6": True, "backlog": 4096}
        for place in (host, outside, job, friend, stranger):
            for port in (53, 443, 5432, 8000):
                held.enter_context(inside(place, socket.create_server, ("", port), **both))
        world = SimpleNamespace(host=host, outside=outside, job=job, stranger=stranger, programs=Programs(host))
        # The links take a moment to come up. Without rules everything is in reach, so that each check can fail.
        assert any(reached(job, TARGETS) == set(TARGETS) for _ in range(100)), set(TARGETS) - reached(job, TARGETS)
        yield world


@pytest.fixture
def start(world, tmp_path, monkeypatch):
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.53\nnameserver 10.90.0.6\n")
    monkeypatch.setattr(names, "RESOLVER_FILES", [tmp_path / "resolv.conf"])
    monkeypatch.setattr(names, "ENGINE_SETTINGS", tmp_path / "daemon.json")
    world.programs = Programs(world.host)

    def start(given=None):
        firewall = Firewall(tmp_path, "0123456789", world.programs, "http://10.90.0.2:8000")
        if given:
            firewall.take(given)
        for project, bridge in BRIDGES.items():
            firewall.cover(project, bridge)
        return firewall

    yield start
    world.programs.empty()


def change(firewall, given):
    firewall.take(given)
    firewall.cover("vision", BRIDGES["vision"])


MIRROR = to("10.90.0.3", 443)
EVERYTHING = to("0.0.0.0/0")
HOSTS = {"host", "host on the bridge"}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, OPEN),
        ({"policies": {"vision": None, "speech": []}}, OPEN),
        ({"policies": {"vision": []}}, ALWAYS),
        ({"policies": {"vision": [MIRROR]}}, ALWAYS | {"mirror"}),
        ({"policies": {"vision": [EVERYTHING, to("127.0.0.1"), to("169.254.7.7"), to("10.91.2.2")]}}, OPEN),
        ({"floor": [MIRROR, to("10.90.0.4")]}, ALWAYS | {"mirror", "site"}),
        ({"floor": [MIRROR, to("10.90.0.4")], "policies": {"vision": [to("10.90.0.3")]}}, ALWAYS | {"mirror"}),
        ({"closed": [to("10.0.0.0/8")], "opened": [MIRROR]}, ALWAYS | {"mirror", "other resolver"}),
        ({"opened": [to("127.0.0.1", 8000), to("169.254.7.7")]}, OPEN | HOSTS | {"link-local"}),
        ({"opened": [EVERYTHING]}, OPEN | HOSTS | {"other host"}),
        ({"opened": [EVERYTHING], "policies": {"vision": []}}, ALWAYS),
    ],
)
def test_what_a_job_reaches(world, start, given, expected):
    start(rules(**given))
    assert reached(world.job, TARGETS) == expected


def test_only_its_own_host_and_project_reach_a_job(world, start):
    def who():
        places = {"outside": world.outside, "stranger": world.stranger, "host": world.host}
        return {name for name, place in places.items() if reached(place, {"job": ("10.91.1.2", 8000)})}

    assert who() == {"outside", "stranger", "host"}
    start(rules(policies={"vision": []}))
    assert who() == {"host"}


def test_a_job_can_send_neither_to_nor_from_the_port_of_the_tunnels(world, start):
    def arrives(source, target):
        with ExitStack() as held:
            sender, receiver = (
                held.enter_context(inside(place, socket.socket, type=socket.SOCK_DGRAM))
                for place in (world.job, world.outside)
            )
            sender.bind(("10.91.1.2", source))
            receiver.bind(("10.90.0.4", target))
            sender.sendto(b"x", receiver.getsockname())
            return bool(select.select([receiver], [], [], 0.3)[0])

    start(rules(opened=[EVERYTHING]))
    assert [arrives(4000, 4001), arrives(4000, TUNNEL_PORT), arrives(TUNNEL_PORT, 4001)] == [True, False, False]


def test_a_new_policy_cuts_an_open_connection_and_leaves_no_chain_behind(world, start):
    firewall = start(rules())
    before = world.programs.listing()
    with ExitStack() as held:
        server = held.enter_context(inside(world.outside, socket.create_server, ("10.90.0.4", 0)))
        sender = held.enter_context(inside(world.job, socket.create_connection, server.getsockname()))
        receiver = held.enter_context(server.accept()[0])
        sender.sendall(b"before")
        assert receiver.recv(99) == b"before"
        change(firewall, rules(policies={"vision": []}))
        sender.sendall(b"after")
        assert not select.select([receiver], [], [], 0.3)[0]
    change(firewall, rules(policies={"vision": None}))
    assert world.programs.listing() == before


def test_a_policy_outlasts_the_server_s_mention_of_it_a_restart_and_emptied_tables(world, start, monkeypatch):
    firewall = start(rules(policies={"vision": []}))
    runs = world.programs.runs
    change(firewall, rules(policies={"speech": None}))
    assert (reached(world.job, TARGETS), world.programs.runs) == (ALWAYS, runs)
    world.programs.empty()
    firewall = start()
    assert reached(world.job, TARGETS) == ALWAYS

    world.programs.empty()
    monkeypatch.setattr(firewall_module, "RELOAD_EVERY_S", 0)
    firewall.keep_up()
    assert reached(world.job, TARGETS) == ALWAYS


def test_a_name_is_followed_to_its_addresses_but_not_to_a_closed_one(world, start, monkeypatch):
    answers, numeric = ["10.90.0.3", "127.0.0.1", "10.90.0.5"], socket.getaddrinfo

    def look_up(name, *arguments, **options):
        if options:
            return numeric(name, *arguments, **options)
        if name != "mirror.test":
            raise socket.gaierror
        return [(0, 0, 0, "", (address, 0)) for address in answers]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    given = rules(policies={"vision": [to("mirror.test", 443), to("mirror.test", 8000), to("missing.test")]})
    start(given)
    assert reached(world.job, TARGETS) == ALWAYS | {"mirror", "mirror's other port"}
    answers[:] = ["10.90.0.4"]
    start(given)  # A job may still hold the earlier answer.
    assert reached(world.job, TARGETS) == ALWAYS | {"mirror", "mirror's other port", "site"}


def test_a_host_without_iptables_starts_no_job_and_says_why(world, start):
    firewall = start(rules())
    path, world.programs.path = world.programs.path, "/nowhere"
    with pytest.raises(CannotStart, match=r"needs iptables.*iptables-restore: not found"):
        change(firewall, rules(policies={"vision": []}))
    assert [fault.code for fault in firewall.faults()] == ["no_firewall"]
    world.programs.path = path
    firewall.keep_up()
    assert (firewall.faults(), reached(world.job, TARGETS)) == ([], ALWAYS)


def test_five_hundred_projects_and_a_thousand_hosts_fit(world, start):
    hosts = [to(str(IPv4Address("10.92.0.0") + 2 * n)) for n in range(1000)]
    policies = {f"p{n}": [to("10.90.0.4", 443)] for n in range(500)} | {"vision": [MIRROR]}
    firewall = start(rules(closed=hosts, policies=policies))
    firewall._bridges |= {f"p{n}": Bridge(f"gy-{n:012}", f"198.19.{n // 2}.{n % 2 * 128}/25") for n in range(500)}
    firewall.keep_up()
    assert world.programs.listing().count("-N GY0123456789-gy-") == 501
    assert reached(world.job, TARGETS) == ALWAYS | {"mirror"}
