"""A project's network rules as NetworkPolicy objects.

A policy can only allow, while the rules say what is closed and what is excepted from that. So they are worked out as
sets of addresses, for each stretch of ports in which no rule begins or ends.
"""

from collections.abc import Callable, Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, summarize_address_range
from itertools import pairwise
from typing import Any

from agents.protocol import Destination, NetworkRules
from agents.runtimes.kubernetes.labels import GANG
from agents.runtimes.names import METADATA

LookUp = Callable[[str], Iterable[IPv4Network]]
Spans = tuple[tuple[int, int], ...]  # of addresses: sorted, apart, and each up to but without its end

_ALL: Spans = ((0, 2**32),)
_NO_PORT = 0  # stands for traffic that is neither TCP nor UDP
_DNS_PORT = 53
_CLUSTER_DNS = {
    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}},
    "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
}


def deny_all() -> dict[str, Any]:
    return {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}


def among_gang(gang: str) -> dict[str, Any]:
    selector = {"matchLabels": {GANG: gang}}
    peers = [{"podSelector": selector}]
    return deny_all() | {"podSelector": selector, "ingress": [{"from": peers}], "egress": [{"to": peers}]}


def outward(
    rules: NetworkRules,
    project: str,
    *,
    nodes: Sequence[IPv4Network],
    resolvers: Sequence[Destination],
    look_up: LookUp,
) -> dict[str, Any]:
    """The same verdicts as a Docker host's firewall gives, with the cluster's `nodes` in the place of that host."""

    def networks(destinations: Iterable[Destination], port: int) -> list[IPv4Network]:
        hosts = (it.host for it in destinations if it.ports is None or it.ports[0] <= port <= it.ports[1])
        found = [network for host in hosts for network in look_up(host)]
        return [it for it in found if not it.is_loopback] + list(nodes if any(it.is_loopback for it in found) else ())

    limits = [limit for limit in (rules.floor, rules.policies[project]) if limit is not None]

    def allowed(port: int) -> Spans:
        reach = _ALL
        if port != _DNS_PORT:
            opened = networks(rules.opened, port)
            by_name = [network for network in opened if any(map(network.subnet_of, METADATA))]
            reach = _without(reach, _without(_spans([*networks(rules.closed, port), *nodes]), _spans(opened)))
            reach = _joined([*_without(reach, _spans(METADATA)), *_spans(by_name)])
        for limit in limits:
            reach = _without(reach, _without(_ALL, _spans(networks(limit, port))))
        reach = _joined([*reach, *_spans(networks([*rules.api, *resolvers], port))])
        return _without(reach, _spans(networks(rules.sealed, port)))

    lists = [rules.sealed, rules.api, rules.opened, rules.closed, resolvers, *limits]
    edges = {edge for listed in lists for it in listed if it.ports for edge in (it.ports[0], it.ports[1] + 1)}
    stretches = {
        (first, end - 1): allowed(first)
        for first, end in pairwise(sorted({1, _DNS_PORT, _DNS_PORT + 1, 2**16, *edges}))
    }
    always = allowed(_NO_PORT)
    for reach in stretches.values():
        always = _without(always, _without(_ALL, reach))
    ports_of: dict[Spans, list[tuple[int, int]]] = {}
    for ports, reach in stretches.items():
        if more := _without(reach, always):
            ports_of.setdefault(more, []).append(ports)

    # A rule with no destination would allow all of them.
    egress: list[dict[str, Any]] = [{"to": [_CLUSTER_DNS], "ports": _ports([(_DNS_PORT, _DNS_PORT)])}]
    egress += [{"to": _blocks(always)}] if always else []
    egress += [{"to": _blocks(reach), "ports": _ports(ports)} for reach, ports in ports_of.items()]
    return {"podSelector": {}, "policyTypes": ["Egress"], "egress": egress}


def _ports(stretches: Iterable[tuple[int, int]]) -> list[dict[str, Any]]:
    return [
        {"protocol": protocol, "port": first} | ({"endPort": end - 1} if end - 1 > first else {})
        for first, end in _joined((first, last + 1) for first, last in stretches)
        for protocol in ("TCP", "UDP")
    ]


def _blocks(reach: Spans) -> list[dict[str, Any]]:
    inside, outside = _networks(reach), _networks(_without(_ALL, reach))
    if 0 < len(outside) < len(inside):
        return [{"ipBlock": {"cidr": "0.0.0.0/0", "except": outside}}]
    return [{"ipBlock": {"cidr": network}} for network in inside]


def _networks(spans: Spans) -> list[str]:
    ranges = (summarize_address_range(IPv4Address(first), IPv4Address(end - 1)) for first, end in spans)
    return [str(network) for networks in ranges for network in networks]


def _spans(networks: Iterable[IPv4Network]) -> Spans:
    return _joined((int(it.network_address), int(it.network_address) + it.num_addresses) for it in networks)


def _joined(spans: Iterable[tuple[int, int]]) -> Spans:
    joined: list[tuple[int, int]] = []
    for first, end in sorted(spans):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((first, end))
    return tuple(joined)


def _without(spans: Spans, holes: Spans) -> Spans:
    return _gaps(_joined([*_gaps(spans), *holes]))


def _gaps(spans: Spans) -> Spans:
    edges = [0, *(edge for span in spans for edge in span), 2**32]
    return tuple((first, end) for first, end in zip(edges[::2], edges[1::2], strict=True) if first < end)
