"""An enrolled host follows its server to another address, as when that turns on TLS. It stays the same node."""

from urllib.parse import urlsplit

import redis

from agents.errors import AgentError
from agents.protocol import Credentials
from agents.server import Server, ServerError
from agents.trust import broker_tls

TIMEOUT_S = 5


def moved(credentials: Credentials, url: str, authority: str) -> Credentials:
    """The new address must know this host, so that a mistake leaves the old credentials as they were."""
    try:
        Server(url, credentials.token, authority).check_token()
    except ServerError as error:
        raise AgentError(f"Nothing was changed. {error}") from None

    broker, old_host, new = urlsplit(credentials.broker_url), urlsplit(credentials.server).hostname, urlsplit(url)
    if broker.hostname == old_host:
        host = f"[{new.hostname}]" if ":" in (new.hostname or "") else new.hostname
        broker = broker._replace(netloc=f"{broker.netloc.rpartition('@')[0]}@{host}:{broker.port or 6379}")
    # Redis's password goes in plain only if it did so before, or the server itself has left TLS.
    schemes = ["rediss", "redis"] if "redis" in (broker.scheme, new.scheme.replace("http", "redis")) else ["rediss"]
    choices = [
        credentials.model_copy(
            update={"server": url, "authority": authority, "broker_url": broker._replace(scheme=scheme).geturl()}
        )
        for scheme in (schemes if new.scheme == "https" else schemes[::-1])
    ]
    return next((choice for choice in choices if not broker_fault(choice)), choices[0])


def broker_fault(credentials: Credentials) -> str:
    timeouts = {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": TIMEOUT_S}
    try:
        with redis.Redis.from_url(credentials.broker_url, **timeouts, **broker_tls(credentials)) as broker:
            broker.llen(credentials.key_prefix + credentials.queue)
    except (redis.RedisError, ValueError) as error:
        return str(error)
    return ""
