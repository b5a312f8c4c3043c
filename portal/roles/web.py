"""Pages, the API and WebSockets. SIGHUP makes it read its certificate again."""

import logging
import os
import signal
import tempfile
from typing import Any

import uvicorn

from portal.config.startup import require_keys, require_ledger_s_currency
from portal.roles import options
from portal.roles.database import wait_for_tables

log = logging.getLogger(__name__)

_APPLICATION = "portal.config.asgi:application"


def serve() -> None:
    listener = options.listener("GPUYARD_WEB_LISTEN", "127.0.0.1:8000")
    processes = options.count("GPUYARD_WEB_PROCESSES", most=64)
    certificate = options.certificate()
    listener.require_free()
    require_keys()
    wait_for_tables()
    chosen: dict[str, Any] = {
        "host": listener.host,
        "port": listener.port,
        "workers": processes,
        "ssl_certfile": certificate and str(certificate.chain),
        "ssl_keyfile": certificate and str(certificate.key),
        "ssl_ciphers": "ECDHE+AESGCM:ECDHE+CHACHA20",
        "log_config": None,  # The settings decide.
        "access_log": False,
        "proxy_headers": False,  # GPUYARD_TRUSTED_PROXIES decides.
        "timeout_keep_alive": 75,
        "timeout_graceful_shutdown": 3,
        "ws_ping_timeout": 300,  # A pong waits behind input that a job does not read yet.
    }
    if processes == 1:
        _serve_alone(uvicorn.Config(_APPLICATION, **chosen))
    else:
        _serve_with_children(chosen)


def _serve_alone(config: uvicorn.Config) -> None:
    def read_again(*_: object) -> None:
        try:
            # Tried apart first, since a context that fails halfway is left with a certificate and no key.
            if (found := options.certificate()) and (context := getattr(config, "ssl", None)):
                context.load_cert_chain(found.chain, found.key)
        except options.RoleError as error:
            log.error("The old certificate stays in use. %s", error)

    signal.signal(signal.SIGHUP, read_again)
    uvicorn.Server(config).run()


def _serve_with_children(chosen: dict[str, Any]) -> None:
    """uvicorn replaces a child that dies or hangs, and on SIGHUP each in turn."""
    require_ledger_s_currency()  # Here, or the children would fail on it for ever.
    with tempfile.TemporaryDirectory(prefix="gpuyard-metrics-") as counts:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counts
        uvicorn.run(_APPLICATION, timeout_worker_healthcheck=60, **chosen)
