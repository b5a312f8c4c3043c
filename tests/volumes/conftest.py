"""The server in this process, and a host with a real door, keeper and clerks, whose syncs the test plays by hand."""

import os
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from django.utils import timezone

from agents.door.listener import Listener
from agents.files.owner import Owner, RootOwner
from agents.volumes.keeper import Keeper
from agents.volumes.vaults import Vaults
from projects.models import Storage, Volume
from scheduler.gateway.keys import door_keys
from scheduler.inventory.models import Agent
from scheduler.volumes.visits import visit

AS_ROOT = os.geteuid() == 0
FEATURES = ["files", "read_only", "encryption"]


class Browser:
    """One caller's requests about one volume or data set."""

    def __init__(self, caller, route):
        self.caller, self.route = caller, route

    def ask(self, method, word, body=None, headers=None, **query):
        return self.caller.request(method, f"{self.route}/{word}?{urlencode(query)}", body, headers=headers)

    def put(self, path, content, **query):
        return self.ask("PUT", "upload", content, path=path, **query)

    def get(self, path, **headers):
        return self.ask("GET", "download", headers=headers, path=path)

    def read(self, path):
        response = self.get(path)
        assert response.status_code == 200, response.content
        return b"".join(response.streaming_content)

    def names(self, path="", **query):
        response = self.ask("GET", "files", path=path, **query)
        assert response.status_code == 200, response.content
        return [entry["name"] for entry in response.json()["results"]]

    def mkdir(self, path):
        return self.ask("PUT", "folders", {"path": path})

    def rm(self, path, **query):
        return self.ask("DELETE", "files", path=path, **query)


def refusal(response):
    return response.status_code, response.json()["code"]


def visit_now(name="data"):
    volume = Volume.objects.get(name=name)
    Volume.objects.filter(pk=volume.pk).update(visit_at=timezone.now())
    visit(volume.pk)


@pytest.fixture(scope="package")
def door(tmp_path_factory):
    state = tmp_path_factory.mktemp("agent")
    driver = (
        SimpleNamespace(name="docker", owner=RootOwner()) if AS_ROOT else SimpleNamespace(name="process", owner=Owner())
    )
    vaults = Vaults(state, for_others=AS_ROOT)
    listener = Listener(state, "127.0.0.1", 0, dict, Keeper(driver, vaults))
    listener.start()
    listener.vaults = vaults
    yield listener
    vaults.sweep((), linger_s=0)


@pytest.fixture
def root(cast, tmp_path):
    (folder := tmp_path / "storage").mkdir()
    Storage.objects.create(name="shared", path=str(folder))
    return folder


@pytest.fixture
def host(add_host, door, root):
    joined = add_host("gpu-1", gpus=8, volume_features=FEATURES)
    door.take_keys(door_keys(Agent.objects.get(name="gpu-1").pk))
    joined.door = door.report().model_dump()
    joined.sync()
    return joined


@pytest.fixture
def data(api, host, root):
    """The owner at the volume `data` of `vision`. `data.folder` is where it is stored."""
    api.owner.create("/projects/vision/volumes", name="data")
    browser = Browser(api.owner, "/projects/vision/volumes/data")
    browser.folder = root / "volumes/vision/data"
    return browser
