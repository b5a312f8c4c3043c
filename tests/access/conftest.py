from types import SimpleNamespace

import pytest
from django.db import connections

from projects.actor import SYSTEM
from projects.models import Team
from projects.services.accounts import create_user
from projects.services.projects import change_project
from projects.services.roles import set_role
from tests.access.expecting import EVERYONE, PEOPLE
from tests.support.callers import Caller
from tests.web.conftest import web, world  # noqa: F401 - these are fixtures.


@pytest.fixture
def scene(cast, api, web, host, add_host, world, monkeypatch, settings):  # noqa: F811
    """`world`, with `vision` in the team `lab`, and the `values` that fill routes' placeholders."""
    monkeypatch.setitem(connections.settings["default"], "CONN_MAX_AGE", 0)  # Sockets' threads must let go.
    settings.ALLOWED_HOSTS = ["testserver", "localhost"]
    cast.lab = Team.objects.create(slug="lab")
    change_project(actor=SYSTEM, project=cast.vision, team=cast.lab)
    for role in ("manager", "member", "viewer"):
        setattr(cast, f"team_{role}", user := create_user(actor=SYSTEM, username=f"team_{role}", password=role))
        set_role(actor=SYSTEM, user=user, scope=cast.lab, role=role)
    api.job = Caller(host.launch_of(world.job)["secrets"]["GPUYARD_TOKEN"])
    api.agent = Caller(host.credentials.token)
    for who in EVERYONE:  # Now, since what is made during a try is undone.
        getattr(api, who), who in PEOPLE and getattr(web, who)
    values = {"jobs": world.job, "projects": "vision", "teams": "lab", "nodes/name": host.name}
    values |= {"node_id": world.node.pk, "volumes": "datasets", "secrets": "HF_TOKEN"}
    return SimpleNamespace(cast=cast, api=api, web=web, host=host, add_host=add_host, world=world, values=values)
