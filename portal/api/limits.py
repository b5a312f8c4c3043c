"""How fast one token may call the API. Agents and the gateway do not come this way."""

import re

from django.conf import settings

from portal.identity.rates import Allowance, RateLimited, take
from projects.actor import Actor

# Each of these plays the schedule forward, or reads or writes many rows.
_DEAR = re.compile(r"api/v1/(quotes(/accuracy)?|fleet|[a-z]+/(report|download|import|verify))$")


def count_request(actor: Actor, route: str) -> Allowance | None:
    """Gives the tightest limit that applies."""
    limits = [("all", "requests", settings.GPUYARD_REQUESTS_PER_MINUTE)]
    if _DEAR.match(route):
        limits.append(("dear", "quotes, reports and exports", settings.GPUYARD_DEAR_REQUESTS_PER_MINUTE))
    allowances = []
    for name, what, per_minute in limits:
        if per_minute > 0:
            allowances.append(take(f"{name}:{_caller(actor)}", per_minute))
            if wait_s := allowances[-1].wait_s:
                message = f"A token is limited to {per_minute:,} {what} a minute."
                raise RateLimited(message, wait_s=wait_s, per_minute=per_minute)
    return min(allowances, key=lambda allowance: allowance.left, default=None)


def _caller(actor: Actor) -> str:
    if actor.token_id:
        return f"token:{actor.token_id}"
    return f"attempt:{actor.attempt_id}" if actor.attempt_id else f"browser:{actor.name}"
