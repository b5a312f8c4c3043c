"""An address for every page of the portal, with whatever the demo lacks to fill it."""

import shlex
import sys

from tests.support.stack import ROOT, wait_until

_SMALL = {"cpus": 0.1, "memory": "128MiB"}
_DRAW = "from PIL import Image; Image.linear_gradient('L').resize((480, 270)).save('$GPUYARD_OUTPUT_DIR/frame.png')"
_PREPARE = """
from billing.statements.closing import close_months
from projects.models import User
from projects.webhooks.models import Destination
from scheduler.inventory.models import Node
close_months()
Destination.objects.get_or_create(host="127.0.0.1", port={port}, plain_http=True)
print(User.objects.get(username="nightly@detection.service").pk, Node.objects.get(name="a100-01").pk)
"""
_FIXED = """
    / /password/ /tokens/ /notices/ /webhooks/ /catalogue/ /jobs/ /jobs/new/ /queue/ /queue/accuracy/ /quotas/
    /reservations/ /reservations/new/ /reservations/maintenance/ /cluster/ /cluster/?colour=temperature /nodes/
    /nodes/add/ /costs/ /costs/lines/ /costs/statements/ /costs/corrections/ /costs/rates/ /costs/rates/import/
    /costs/fleet/ /costs/hardware/ /costs/hardware/import/ /costs/budgets/ /costs/requests/ /alerts/ /alerts/history/
    /alerts/rules/ /idle/ /idle/policies/interactive/ /audit/ /audit/verify/ /access/ /teams/ /teams/vision/ /isolation/
    /clusters/ /clusters/_new/ /clusters/cloud/ /clusters/cloud/settings/ /clusters/cloud/join/
    /clusters/cloud/node-pools/new/ /node-pools/rented-h100/ /node-pools/rented-h100/settings/
    /projects/ /datasets/ /catalogue/training/ /alerts/control-plane/
"""
_OF_A_PROJECT = ("", "audit/", "members/", "service-accounts/", "network/", "secrets/", "volumes/")


def every_address(stack, receiver):
    """`receiver` is where its webhook points."""
    project = "projects/detection"
    stack.api("POST", f"{project}/volumes", {"name": "frames"})
    stack.api("POST", "datasets", {"name": "streets"})
    stack.api("POST", f"{project}/service-accounts", {"name": "nightly", "role": "member"})
    prepared = stack.manage("shell", "-c", _PREPARE.format(port=receiver.port))
    assert prepared.returncode == 0, prepared.stderr
    account, node = prepared.stdout.split()[-2:]  # The API knows these by name alone.
    webhook = stack.api("POST", "webhooks", {"project": "default", "url": receiver.url})
    login = stack.api("POST", "logins", {"machine": "laptop"})

    def first(path, key="id"):
        return wait_until(lambda: stack.api("GET", path)["results"], path)[0][key]

    return [
        f"/login/?code={login['code']}",
        *_FIXED.split(),
        *(f"/{project}/{tab}" for tab in (*_OF_A_PROJECT, "volumes/frames/")),
        f"/{project}/service-accounts/{account}/tokens/",
        "/datasets/streets/",
        f"/webhooks/{webhook['id']}/",
        f"/nodes/{node}/",
        f"/alerts/{first('alerts')}/",
        f"/costs/budgets/{first('budgets')}/",
        f"/costs/statements/{first('statements', 'number')}/",
        *(f"/jobs/{first(f'jobs?state={state}&project=video')}/" for state in ("succeeded", "failed")),
        f"/jobs/{first('jobs?state=running')}/move/",
        *_of_jobs(stack),
    ]


def _of_jobs(stack):
    python = shlex.quote(sys.executable)
    render = stack.submit(
        name="orbit",
        frames="1-2",
        retries=0,
        command=f'[ "$GPUYARD_FRAME" = 1 ] && {python} -c "{_DRAW}"',
        resources=_SMALL,
    )
    service = stack.submit(
        name="echo",
        scenario="inference",
        command=f"exec {python} {shlex.quote(str(ROOT / 'tests/serving/echo.py'))}",
        service={"health": "/health"},
        resources=_SMALL,
    )
    plain = stack.submit(name="pause", command="echo waiting; exec sleep 3600", resources=_SMALL)
    waiting = stack.submit(name="afterwards", command="true", after=[plain])
    stack.wait_for_job(render, "failed")
    for job in (service, plain):
        stack.wait_for_job(job, "running")
    pages = {
        render: ("", "tasks/", "attempts/", "outputs/"),
        service: ("", "scale/", "update/"),
        plain: ("", "limits/", "shell/"),
        waiting: ("",),
    }
    return [f"/jobs/{job}/{page}" for job, own in pages.items() for page in own]
