"""Redis as agents see it: each has a user that reaches only the keys under its own prefix."""

import uuid
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from celery import current_app
from django.conf import settings
from kombu import Connection, Producer
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from projects.authority import certificates_in
from scheduler.inventory.models import Agent

AGENT_QUEUE = "agent"
_USER_PREFIX = "gpuyard-agent-"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
# These take no key, so a key pattern would not stop them from telling of other hosts' keys, or of channels.
_KEYLESS = ("-scan", "-randomkey", "-dbsize", "-memory", "-pubsub", "-client")
_RIGHTS = ("resetchannels", "+@all", "-@dangerous", *_KEYLESS)


@cache
def connection() -> Redis:
    return Redis.from_url(
        settings.REDIS_URL,
        socket_timeout=2,
        socket_connect_timeout=2,
        retry=Retry(NoBackoff(), 1),
        decode_responses=True,
    )


def key_prefix(agent_id: int) -> str:
    return f"agent-{agent_id}:"


def url_for(agent: Agent, password: str, server_url: str) -> str:
    """A Redis on the server's loopback is, to a host, wherever that host found the server."""
    ours = urlsplit(settings.REDIS_URL)
    host = (urlsplit(server_url).hostname if ours.hostname in _LOOPBACK else ours.hostname) or "localhost"
    address = settings.GPUYARD_AGENT_REDIS_ADDRESS or f"{f'[{host}]' if ':' in host else host}:{ours.port or 6379}"
    return f"{ours.scheme}://{_USER_PREFIX}{agent.pk}:{password}@{address}{ours.path}"


def authority_pem() -> str:
    """Hosts trust for Redis whom the server does."""
    return certificates_in(dict(parse_qsl(urlsplit(settings.REDIS_URL).query)).get("ssl_ca_certs", ""))


def restore_users() -> None:
    """Make Redis's users match the database's agents, whatever Redis has lost or kept."""
    redis: Any = connection()
    enrolled = Agent.objects.filter(revoked_at=None).values_list("id", "broker_digest")
    wanted = {f"{_USER_PREFIX}{agent_id}": (agent_id, digest) for agent_id, digest in enrolled}
    present = {rule.split()[1]: rule for rule in redis.acl_list()}
    for name, (agent_id, digest) in wanted.items():
        if not {f"#{digest}", *_KEYLESS} <= set(present.get(name, "").split()):
            # Redis takes a password as its SHA-256, so the database need not hold the password itself.
            redis.execute_command(
                "ACL SETUSER", name, "reset", "on", f"#{digest}", f"~{key_prefix(agent_id)}*", *_RIGHTS
            )
    for name in present.keys() - wanted.keys():
        if name.startswith(_USER_PREFIX):
            redis.acl_deluser(name)


def send_task(task: str, *args: str, key: str, request_id: str = "") -> None:
    """Put a Celery message on the list at `key`. Naming the whole key lets one connection serve every prefix."""
    message = current_app.amqp.as_task_v2(str(uuid.uuid4()), task, args=args, ignore_result=True)
    headers = {**message.headers, "request_id": request_id}
    _producer().publish(message.body, routing_key=key, headers=headers, serializer="json", **message.properties)


@cache
def _producer() -> Producer:
    options = {"socket_timeout": 2, "socket_connect_timeout": 2, "max_retries": 0}
    return Producer(Connection(settings.REDIS_URL, transport_options=options), auto_declare=False)
