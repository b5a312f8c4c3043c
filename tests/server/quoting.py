"""What the tests of quotes and forecasts share."""

from datetime import datetime

from django.utils import timezone

H100, A100 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB"
HOUR = 3600


def ask(caller, gpus=0, nodes=1, **keys):
    resources = {"gpus": gpus, "nodes": nodes} | keys.pop("resources", {})
    response = caller.post("/quotes", {"command": "true", "resources": resources} | keys)
    assert response.status_code == 200, response.content
    return response.json()


def after_s(moment):
    return (datetime.fromisoformat(moment) - timezone.now()).total_seconds()


def fill(api, host, **keys):
    """Another project's job takes the room."""
    host.start(job := api.outsider.submit(**keys))
    return job


def slices(node, *profiles):
    return [
        {
            "uuid": f"MIG-{node}-{n}",
            "index": 0,
            "model": H100,
            "mig_profile": profile,
            "memory_mib": int(profile[3:-2]) * 1000,
        }
        for n, profile in enumerate(profiles)
    ]
