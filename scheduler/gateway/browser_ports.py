"""Lends the gateway's spare ports to the jobs that people open."""

from collections.abc import Sequence
from datetime import timedelta

from django.db import connection, transaction
from django.utils import timezone

from scheduler.errors import NoGateway
from scheduler.gateway.models import BrowserPort
from scheduler.jobs.models import Job

# A tab that was left open on a port has the origin of the port's next job, so another project must wait.
_REST = timedelta(days=7)


@transaction.atomic
def lease_port(job: Job, ports: Sequence[int]) -> int:
    with connection.cursor() as cursor:
        cursor.execute(f"LOCK TABLE {BrowserPort._meta.db_table} IN EXCLUSIVE MODE")
    BrowserPort.objects.exclude(port__in=ports).delete()
    leases = {lease.port: lease.job for lease in BrowserPort.objects.select_related("job")}
    if own := [port for port, holder in leases.items() if holder == job]:
        return own[0]
    ended = sorted((holder.ended_at, port) for port, holder in leases.items() if holder.ended_at)
    rested = [port for ended_at, port in ended if ended_at < timezone.now() - _REST]
    of_the_project = [port for _, port in ended if leases[port].project_id == job.project_id]
    of_the_owner = [port for port in of_the_project if leases[port].owner_id == job.owner_id]
    unused = [port for port in ports if port not in leases]
    # The owner's own come before the unused, or one busy user would leave none for anybody else.
    if not (free := [*rested, *of_the_owner, *unused, *of_the_project]):
        raise NoGateway(
            f"All {len(ports)} of the gateway's ports for browsers are taken. Ask an operator to add some to "
            "GPUYARD_GATEWAY_PORTS or to set GPUYARD_GATEWAY_DOMAIN, or use gpuyard port-forward."
        )
    BrowserPort.objects.update_or_create(port=free[0], defaults={"job": job})
    return free[0]
