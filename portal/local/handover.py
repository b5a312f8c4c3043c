"""What the supervisor and the bootstrap process tell each other.

They are two processes because Django reads its settings once, and the supervisor's were read before the database was.
"""

from pydantic import BaseModel, Field

from agents.protocol import Inventory


class BootstrapRequest(BaseModel):
    url: str
    host: Inventory
    fleet: dict[str, Inventory]
    demo: bool = False


class BootstrapReply(BaseModel):
    username: str
    password: str | None = Field(repr=False)  # None once the administrator has changed it
    token: str = Field(repr=False)
    nodes: list[str]
    demo_users: list[str] = []
