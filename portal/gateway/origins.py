"""Where a browser finds a job: on an origin of the job's own, and on a host that is not the portal's.

Another port of the portal's host would not do, because cookies ignore ports.
"""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from django.conf import settings
from django.http.request import split_domain_port

from scheduler.errors import NoGateway
from scheduler.gateway.browser_ports import lease_port
from scheduler.gateway.models import BrowserPort
from scheduler.jobs.models import Job

LOCAL_DOMAIN = "localhost"  # Browsers take every name under it for this machine.
LOCAL_TLS_DOMAIN = "jobs.localhost"  # No browser takes a certificate for *.localhost.
_ADVICE = "Ask an operator to set GPUYARD_GATEWAY_DOMAIN, or use gpuyard port-forward."


def hosts_of(job_id: int) -> list[str]:
    local = [LOCAL_TLS_DOMAIN] * settings.GPUYARD_GATEWAY_URL.startswith("https://") + [LOCAL_DOMAIN]
    return [f"job-{job_id}.{domain}" for domain in filter(None, [settings.GPUYARD_GATEWAY_DOMAIN, *local])]


def origin_for(job: Job, portal_host: str) -> str:
    """For a browser that reaches the portal at this host."""
    gateway, portal = urlsplit(settings.GPUYARD_GATEWAY_URL), split_domain_port(portal_host)[0]
    if settings.GPUYARD_GATEWAY_DOMAIN or _is_loopback(portal):
        host, port = hosts_of(job.pk)[0], gateway.port
    elif settings.GPUYARD_GATEWAY_HOST and settings.GPUYARD_GATEWAY_PORTS:
        host, port = settings.GPUYARD_GATEWAY_HOST, lease_port(job, settings.GPUYARD_GATEWAY_PORTS)
    else:
        raise NoGateway(f"The gateway has no address for browsers on other machines. {_ADVICE}")
    if _could_set_cookies(host, of=portal):
        raise NoGateway(
            f"A job's page at {host} could set the cookies of {portal}. Ask an operator to give the gateway a name "
            "under another domain, or use gpuyard port-forward."
        )
    return f"{gateway.scheme}://{host}{f':{port}' if port else ''}"


def job_at(host_and_port: str) -> int | None:
    host, port = split_domain_port(host_and_port)
    if (found := re.match(r"job-([0-9]{1,18})\.", host)) and host in hosts_of(int(found[1])):
        return int(found[1])
    if host == settings.GPUYARD_GATEWAY_HOST and port and int(port[:6]) in settings.GPUYARD_GATEWAY_PORTS:
        return BrowserPort.objects.filter(port=port).values_list("job", flat=True).first()
    return None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host == LOCAL_DOMAIN


def _could_set_cookies(host: str, *, of: str) -> bool:
    if host == of:
        return True
    with suppress(ValueError):
        ip_address(of.strip("[]"))
        return False
    shares_a_parent = host.split(".")[-2:] == of.split(".")[-2:]
    return shares_a_parent and not settings.SESSION_COOKIE_NAME.startswith("__Host-")
