from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.test import Client
from django.utils import timezone

from projects.actor import SYSTEM
from projects.models import Storage, Team
from projects.services.accounts import create_service_account, create_token
from projects.services.secrets import set_secret
from projects.services.volumes import create_volume
from scheduler.inventory.models import Node, Recut, RollingDrain
from tests.support.fleet import list_hardware
from tests.support.ledger import a_future_rate, a_statement
from tests.support.receivers import a_webhook
from tests.web.reading import SECRET_VALUE


class Visitors:
    def __init__(self, cast):
        self._cast = cast
        self.nobody = Client()

    def __getattr__(self, name):
        client = Client()
        client.force_login(getattr(self._cast, name))
        setattr(self, name, client)
        return client


@pytest.fixture
def web(cast):
    """`web.owner.get("/jobs/")`, signed in as each of the cast, and `web.nobody`."""
    return Visitors(cast)


@pytest.fixture
def world(cast, api, host):
    """One of everything. In `vision`, the owner's job is running."""
    job = api.owner.submit(gpus=2)
    host.start(job)
    host.print(job, "epoch 1")
    host.put_output(job, "model.pt", b"weights")
    account, _ = create_service_account(actor=SYSTEM, project=cast.vision, name="ci", role="member")
    set_secret(actor=SYSTEM, project=cast.vision, name="HF_TOKEN", value=SECRET_VALUE)
    storage = Storage.objects.create(name="shared", path="/mnt/shared")
    create_volume(actor=SYSTEM, project=cast.vision, name="datasets")
    api.operator.create("/quotas", project="vision", guarantee=2)
    api.operator.change("/shares", "PUT", project="vision", weight=2)
    api.operator.change("/policy", share_gpus=True)
    later = {"starts_at": (timezone.now() + timedelta(days=9)).isoformat(), "duration": "1h"}
    much_later = later | {"starts_at": (timezone.now() + timedelta(days=10)).isoformat()}
    host.sync(inventory=host.inventory | {"mig_cards": [{"uuid": "GPU-gpu-1-7", "index": 7, "model": "H100"}]})
    Recut.objects.create(node=Node.objects.get(), card="GPU-gpu-1-7", index=7, state="done")
    RollingDrain.objects.create(done=[host.name], ended_at=timezone.now())
    list_hardware(api)
    return SimpleNamespace(
        reservation=api.manager.create("/reservations", resources={"gpus": 1}, **later)["id"],
        maintenance=api.operator.create("/maintenance", nodes=[host.name], **much_later)["id"],
        template=api.owner.create("/templates", name="ours", job={"command": "x"}, shared=True)["id"],
        job=job,
        rate=a_future_rate(api),
        statement=a_statement(cast.vision),
        budget=api.manager.change("/projects/vision/budget", "PUT", amount=10**6)["id"],
        request=api.teammate.create("/requests", more=1, reason="A deadline")["id"],
        webhook=a_webhook(api),
        node=Node.objects.get(),
        account=account,
        storage=storage,
        team=Team.objects.create(slug="research"),
        token=create_token(actor=SYSTEM, user=cast.owner, name="laptop")[0],
    )
