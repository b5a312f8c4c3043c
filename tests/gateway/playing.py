"""Playing the proxy, in process."""

from django.conf import settings
from django.test import Client

from portal.gateway.key import proxy_key

WHO = ("operator", "manager", "owner", "teammate", "viewer", "outsider")


def fetch_routes():
    return Client().get(f"/gateway/{proxy_key(settings.SECRET_KEY)}/routes").json()["http"]


def apply_routes(routes=None):
    receipt = (routes or fetch_routes())["services"]["receipt"]["loadBalancer"]["healthCheck"]
    assert Client().get(receipt["path"], headers=receipt["headers"]).status_code == 200


def serve(host, job):
    host.start(job)
    host.report(job, "running", traffic={"listening": True})
    apply_routes()
    return job
