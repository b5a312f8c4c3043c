"""Writes Traefik's configuration from the settings, and becomes Traefik. It needs neither the database nor Redis."""

import json
import logging
import os
import time
from itertools import count
from pathlib import Path
from typing import Any

import requests
from django.conf import settings

from portal.gateway.traefik import certificate_config, routes_request, start_config
from portal.local.address import bracketed
from portal.local.errors import StackError
from portal.local.files import write_private
from portal.local.programs import ensure_proxy
from portal.local.readiness import own_session
from portal.local.servers import SERVER_ENVIRONMENT
from portal.roles import options
from portal.roles.options import RoleError
from projects.authority import authority_pem

log = logging.getLogger(__name__)


def serve() -> None:
    listener = options.listener("GPUYARD_GATEWAY_LISTEN", "127.0.0.1:18000")
    certificate = options.certificate()
    portal = os.environ.get("GPUYARD_GATEWAY_PORTAL_URL", "").strip().rstrip("/") or settings.GPUYARD_PUBLIC_URL
    if not portal.startswith(("http://", "https://")):
        raise RoleError("Set GPUYARD_PUBLIC_URL or GPUYARD_GATEWAY_PORTAL_URL to the portal's https:// address.")
    listener.require_free()
    folder = settings.DATA_DIR / "gateway"
    routes = routes_request(portal, settings.SECRET_KEY)
    config = start_config(
        bracketed(listener.host),
        listener.port,
        settings.GPUYARD_GATEWAY_PORTS,
        routes=routes,
        authority=authority_pem() if portal.startswith("https://") else "",
        certificates=str(folder / f"certificate-{listener.port}.yaml") if certificate else "",
    )
    files = {folder / f"traefik-{listener.port}.yaml": config}
    if certificate:
        shown = certificate_config(str(certificate.chain), str(certificate.key))
        files[Path(config["providers"]["file"]["filename"])] = shown
    try:
        program = ensure_proxy(log.info)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path, content in files.items():
            write_private(path, json.dumps(content, indent=2))
    except StackError as error:
        raise RoleError(str(error)) from None
    except OSError as error:
        raise RoleError(f"Cannot write to {folder}: {error.strerror}. Set GPUYARD_DATA_DIR.") from None
    _wait_for(routes, portal)
    os.execve(program, [str(program), f"--configFile={next(iter(files))}"], SERVER_ENVIRONMENT)


def _wait_for(routes: dict[str, Any], portal: str) -> None:
    """Traefik asks ever more rarely for routes that it cannot get, and does not say why it cannot."""
    for tries in count():
        with own_session(settings.GPUYARD_CA_FILE) as session:
            try:
                status = session.get(routes["endpoint"], headers=routes["headers"], timeout=20).status_code
            except requests.exceptions.SSLError:
                why = "Its certificate is refused: check its name, and GPUYARD_CA_FILE."
            except requests.RequestException:
                why = "It does not answer."
            else:
                if status == 200:
                    return
                hints = {400: ": add its name to GPUYARD_ALLOWED_HOSTS", 404: ": GPUYARD_SECRET_KEY must be the same"}
                why = f"It answers {status}{hints.get(status, '')}."
        if tries % 30 == 0:
            log.warning("Waiting for the portal at %s. %s", portal, why)
        time.sleep(1)
