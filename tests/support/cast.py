"""A pytest plugin: one fixed cast, and a pool whose agents the test plays by hand.

`vision` has the `manager`, the members `owner` and `teammate`, and the `viewer`. The `outsider` is in `speech`.
The `operator`, `finance` and the `auditor` have those platform roles, and no project.
"""

from types import SimpleNamespace

import pytest


@pytest.fixture
def cast(db):
    from billing.services import add_example_rates
    from projects.actor import SYSTEM
    from projects.services.accounts import create_user
    from projects.services.platform_roles import grant_platform_role
    from projects.services.projects import create_project
    from projects.services.roles import set_role
    from scheduler.models import Queue

    Queue.objects.get_or_create(name="normal", is_default=True)  # A transactional test flushes the migration's.
    add_example_rates(actor=SYSTEM)
    cast = SimpleNamespace(
        vision=create_project(actor=SYSTEM, slug="vision"),
        speech=create_project(actor=SYSTEM, slug="speech"),
        operator=create_user(actor=SYSTEM, username="operator", password="operator-password", operator=True),
    )
    for role in ("finance", "auditor"):
        setattr(cast, role, create_user(actor=SYSTEM, username=role, password=f"{role}-password"))
        grant_platform_role(actor=SYSTEM, user=getattr(cast, role), role=role)
    for name, project, role in [
        ("manager", cast.vision, "manager"),
        ("owner", cast.vision, "member"),
        ("teammate", cast.vision, "member"),
        ("viewer", cast.vision, "viewer"),
        ("outsider", cast.speech, "member"),
    ]:
        setattr(cast, name, create_user(actor=SYSTEM, username=name, password=f"{name}-password"))
        set_role(actor=SYSTEM, user=getattr(cast, name), scope=project, role=role)
    return cast


@pytest.fixture
def api(cast):
    """`api.owner.post("/jobs", {...})`, for each of the cast, and `api.nobody`."""
    from tests.support.callers import Callers

    return Callers(cast)


@pytest.fixture
def add_host(cast):
    """`add_host("a", gpus=8)` gives a `Host` that has joined the pool."""
    from tests.support.callers import Host

    return Host


@pytest.fixture
def host(add_host):
    return add_host("gpu-1", gpus=8)
