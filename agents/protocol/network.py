"""What a node's jobs may reach."""

from agents.protocol.base import Message, Port

NO_FIREWALL = "no_firewall"  # the code of a node's fault


class Destination(Message):
    """`host` is an IPv4 address or network, or a name that the node looks up. Loopback stands for the node itself."""

    host: str
    ports: tuple[Port, Port] | None = None  # the first and the last, of TCP and UDP; None is all traffic


class NetworkRules(Message):
    """The first of these lists that holds a destination decides. Past them, it must pass the floor and the policy."""

    id: str = ""
    sealed: list[Destination] = []  # closed, whatever else is said
    api: list[Destination] = []  # open, whatever the policy
    opened: list[Destination] = []  # exceptions from `closed`, and from the node's own and link-local addresses
    closed: list[Destination] = []
    # Each is all that may be reached, or None for no such limit.
    floor: list[Destination] | None = None
    policies: dict[str, list[Destination] | None] = {}  # of every project that has a member on the node
