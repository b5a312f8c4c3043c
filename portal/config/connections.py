"""What the settings add to the addresses of Redis and PostgreSQL. It imports nothing that needs the settings."""

import hashlib
from collections.abc import Sequence
from urllib.parse import parse_qsl, quote, urlencode

APPLICATION = "gpuyard keys="
# Without these, a process whose database has vanished in the middle of a statement would wait for hours.
PATIENCE = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 60_000,
}


def verifying_redis_url(url: str, ca_file: str) -> str:
    """Celery verifies nothing at a bare rediss:// address. It, Channels and redis-py all obey these parameters."""
    if not url.lower().startswith("rediss://"):
        return url
    address, _, query = url.partition("?")
    options = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}
    options |= {"ssl_ca_certs": ca_file} if ca_file else {}
    return f"{address}?{urlencode(options | dict(parse_qsl(query)), quote_via=quote)}"


def application_name(encryption_keys: Sequence[str]) -> str:
    """Each connection tells which key its process encrypts with, so that a rotation notices one that lags behind."""
    return APPLICATION + hashlib.sha256(f"gpuyard.first-key:{''.join(encryption_keys[:1])}".encode()).hexdigest()[:12]
