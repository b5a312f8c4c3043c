"""How a host joins."""

from pydantic import Field

from agents.protocol.base import Label, Message, Name


class EnrolRequest(Message):
    token: Label = Field(repr=False)
    name: Name
    # The agent of a Kubernetes cluster is named after its token's cluster. `name` counts only if that is the default.
    kubernetes: bool = False


class Credentials(Message):
    """What enrolment gives, once. The agent keeps it as `credentials.json` in its state folder."""

    name: Name
    server: str
    token: str = Field(repr=False)
    broker_url: str = Field(repr=False)
    key_prefix: str
    queue: str
    # In PEM. With none, the system's authorities vouch for the server, and for Redis.
    authority: str = Field(default="", repr=False)
    broker_authority: str = Field(default="", repr=False)
