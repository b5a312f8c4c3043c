from dataclasses import dataclass
from datetime import datetime

from projects.models import User


@dataclass(frozen=True, slots=True)
class Actor:
    """Who is asking: a user, a running job, a host's agent, or GPUyard itself."""

    name: str
    user: User | None = None
    address: str | None = None
    job_id: int | None = None  # A job's token reads that job, and nothing else.
    attempt_id: int | None = None
    is_system: bool = False
    expires_at: datetime | None = None  # of the token that it came with
    token_id: int | None = None
    scopes: frozenset[str] | None = None  # of that token, with what they imply. None is all.

    @classmethod
    def of(cls, user: User, address: str | None = None) -> "Actor":
        return cls(name=user.username, user=user, address=address)

    @property
    def is_operator(self) -> bool:
        return self.is_system or (self.user is not None and self.user.is_active and self.user.is_superuser)

    @property
    def keeps_books(self) -> bool:
        """Finance, or an operator."""
        return self.is_system or (self.user is not None and self.user.keeps_books)

    @property
    def audits(self) -> bool:
        """An auditor, or an operator."""
        return self.is_system or (self.user is not None and self.user.audits)


# Usernames cannot hold a colon, so no user can pass for the system, a job or an agent in the audit trail.
SYSTEM = Actor(name="gpuyard:system", is_system=True)
