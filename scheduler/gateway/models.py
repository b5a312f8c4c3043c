"""What the gateway knows of the jobs that serve a port."""

from datetime import timedelta

from django.db import models

from scheduler.jobs.models import Job, Member

# A request that the proxy took by its old routes may still be on its way to the host.
_STRAGGLERS = timedelta(seconds=2)


class Endpoint(models.Model):
    """The port of one member. It gets requests while it runs, listens, is ready and is not draining."""

    member = models.OneToOneField(Member, primary_key=True, on_delete=models.CASCADE, related_name="endpoint")
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="endpoints")
    ready = models.BooleanField(default=True, help_text="A service's replica is ready once it is healthy.")
    draining = models.BooleanField(default=False)

    # The proxy may have it from `offered_at` on. It has confirmed `routed`, and `dropped_at`.
    offered_at = models.DateTimeField(null=True, blank=True)
    routed = models.BooleanField(default=False)
    dropped_at = models.DateTimeField(null=True, blank=True)

    # As its agent last reported.
    reported_at = models.DateTimeField(null=True, blank=True)
    listening = models.BooleanField(default=False)
    open_requests = models.PositiveIntegerField(default=0)
    load = models.FloatField(null=True, blank=True, help_text="The mean number of requests in flight.")
    last_request_at = models.DateTimeField(null=True, blank=True)

    # Of a notebook.
    active_at = models.DateTimeField(null=True, blank=True)
    warned_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        indexes = [models.Index(fields=["member"], condition=models.Q(offered_at__isnull=False), name="offered")]

    def __str__(self) -> str:
        return f"endpoint of member:{self.pk}"

    @property
    def drained(self) -> bool:
        """Whether it can be stopped without failing a request."""
        if not self.draining or self.offered_at or self.open_requests:
            return False
        if self.dropped_at is None:
            return True
        return self.reported_at is not None and self.reported_at > self.dropped_at + _STRAGGLERS


class BrowserPort(models.Model):
    """With no wildcard domain, a port of the gateway is what gives a job an origin of its own."""

    port = models.PositiveIntegerField(primary_key=True)
    job = models.OneToOneField(Job, on_delete=models.CASCADE, related_name="browser_port")

    def __str__(self) -> str:
        return str(self.port)
