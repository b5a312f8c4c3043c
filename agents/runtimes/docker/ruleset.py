"""The firewall's rules as text for `iptables-restore`.

They are in the `mangle` table, which the engine leaves alone and a packet meets first: before any rule that would
accept it, and before a published port changes its destination. Nothing here accepts a packet, so the host's own rules
still have their say.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network

from agents.protocol import TUNNEL_PORT, Destination, NetworkRules
from agents.runtimes.names import METADATA

BRIDGE_PREFIX = "gy-"
_THIS_HOST = "-m addrtype --dst-type LOCAL"
_DNS = (53, 53)

LookUp = Callable[[str], Iterable[IPv4Network]]


@dataclass(frozen=True)
class Bridge:
    interface: str
    subnet: str


def chain_prefix(agent_id: str) -> str:
    """Two agents may share a host. A chain's name has at most 28 characters."""
    return f"GY{agent_id}-"


def ipv4_rules(
    prefix: str, rules: NetworkRules, bridges: Mapping[str, Bridge], resolvers: Sequence[Destination], look_up: LookUp
) -> str:
    """`bridges` are by project."""

    def each(destinations: Iterable[Destination], verdict: str, look_up: LookUp = look_up) -> list[str]:
        return [f"{match} -j {verdict}" for it in destinations for match in _matches(look_up(it.host), it.ports)]

    def only_metadata(host: str) -> list[IPv4Network]:
        return [network for network in look_up(host) if any(map(network.subnet_of, METADATA))]

    def allow_list(destinations: Iterable[Destination]) -> list[str]:
        return [*each(destinations, "RETURN"), "-j DROP"]

    limited = {
        bridge.interface: policy
        for project, bridge in sorted(bridges.items())
        if (policy := rules.policies.get(project)) is not None
    }
    chains = {
        "FROM": [
            # VXLAN trusts any packet at its port, so a job must not be able to send there. Nor may it send from there:
            # NAT keeps the port, and would take other jobs' tunnel packets for replies.
            *(f"-p udp --{end} {TUNNEL_PORT} -j DROP" for end in ("dport", "sport")),
            *(rule for _, bridge in sorted(bridges.items()) for rule in _leaving(prefix, bridge)),
        ],
        "OUT": [
            "-m conntrack --ctdir REPLY -j RETURN",
            *each(rules.sealed, "DROP"),
            *each([*rules.api, *resolvers], "RETURN"),
            # The list has every host of the pool, and is too long to try for each packet.
            f"-m conntrack ! --ctstate ESTABLISHED -j {prefix}CLOSED",
            *([] if rules.floor is None else [f"-j {prefix}FLOOR"]),
            *(f"-i {interface} -g {prefix}{interface}" for interface in limited),
        ],
        "CLOSED": [
            # The engine may be set to a name server that this agent knows nothing of.
            *(f"{match} -j RETURN" for match in _matches([IPv4Network("0.0.0.0/0")], _DNS)),
            *each(rules.opened, "RETURN", only_metadata),  # A wide network does not open these.
            *(f"-d {network} -j DROP" for network in METADATA),
            *each(rules.opened, "RETURN"),
            "-m addrtype ! --dst-type UNICAST -j DROP",  # This host, and the broadcasts that it would hear.
            *each(rules.closed, "DROP"),
        ],
        **({} if rules.floor is None else {"FLOOR": allow_list(rules.floor)}),
        **{interface: allow_list(policy) for interface, policy in limited.items()},
        "TO": [
            "-m conntrack --ctdir REPLY -j RETURN",
            *(f"-o {it.interface} ! -i {it.interface} -j DROP" for _, it in sorted(bridges.items())),
        ],
    }
    return _table(prefix, chains)


def ipv6_rules(prefix: str, bridges: Mapping[str, Bridge]) -> str:
    """Jobs are given no IPv6. An interface has a link-local address all the same, and so has the host's bridge."""
    interfaces = sorted(bridge.interface for bridge in bridges.values())
    chains = {"FROM": [f"-i {it} -j DROP" for it in interfaces], "TO": [f"-o {it} -j DROP" for it in interfaces]}
    return _table(prefix, chains)


def _leaving(prefix: str, bridge: Bridge) -> Iterator[str]:
    yield f"-i {bridge.interface} -d {bridge.subnet} -m addrtype --dst-type UNICAST -j RETURN"
    yield f"-i {bridge.interface} -g {prefix}OUT"


def _matches(networks: Iterable[IPv4Network], ports: tuple[int, int] | None) -> Iterator[str]:
    for network in networks:
        place = _THIS_HOST if network.is_loopback else f"-d {network}"
        if ports is None:
            yield place
        else:
            yield from (f"{place} -p {protocol} --dport {ports[0]}:{ports[1]}" for protocol in ("tcp", "udp"))


def _table(prefix: str, chains: Mapping[str, Sequence[str]]) -> str:
    """Declaring a chain empties it, and the whole table changes in one step."""
    declared = [f":{prefix}{name} - [0:0]" for name in chains]
    rules = [f"-A {prefix}{name} {rule}" for name, chain in chains.items() for rule in chain]
    return "\n".join(["*mangle", *declared, *rules, "COMMIT", ""])
