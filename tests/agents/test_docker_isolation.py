"""What keeps projects apart on one engine: networks, images, and a container's settings."""

import os
import socket
from contextlib import ExitStack, closing, suppress
from ipaddress import ip_address, ip_network

import pytest
from docker.errors import APIError

from agents.errors import CannotStart, Interrupted
from agents.protocol import Action, Destination, Ending, NetworkRules, Phase
from agents.runtimes.docker import driver, firewall, images
from agents.runtimes.docker.images import Images
from agents.runtimes.docker.networks import SPARE_ADDRESSES
from tests.support.images import busybox_image
from tests.support.namespaces import inside
from tests.support.registry import LOGIN, Registry

pytestmark = pytest.mark.docker

PROJECTS = int(os.environ.get("GPUYARD_TEST_PROJECTS", "34"))


def container_of(engine, job):
    (found,) = engine.api.containers(all=True, filters={"label": f"gpuyard.member={job.id}"})
    return engine.api.inspect_container(found["Id"])


def test_more_projects_than_the_engine_has_addresses_for_are_kept_apart(start, small_server, engine):
    agent = start()
    networks = agent.driver.networks
    for number in range(PROJECTS):
        networks.reserve(-number, f"p{number}")
        networks._create_somewhere(networks.name(f"p{number}"))
    with pytest.raises(APIError, match=r"address pool"):
        engine.api.create_network("one-more")

    own, other = f"p{PROJECTS - 1}", f"p{PROJECTS - 2}"
    listener = small_server.submit("echo hello >index.html; httpd -p 8000; hostname -i; sleep 300", project=own)
    (address,) = agent.until(lambda: listener.texts("stdout"))
    assert address.startswith(str(SPARE_ADDRESSES)[:7])
    fetch = f"timeout {{}} wget -qO- http://{address}:8000/".format
    friend, stranger = small_server.submit(fetch(60), project=own), small_server.submit(fetch(2), project=other)
    assert (agent.ended(friend).exit_code, friend.texts()) == (0, ["hello"])
    assert (agent.ended(stranger).exit_code, stranger.texts("stdout")) == (143, [])

    for number in range(PROJECTS):
        networks.release(-number)
    networks.remove_unused()
    assert list(networks.bridges()) == [own]


def test_the_rules_hold_after_the_engine_restarts(start, small_server, engine):
    with ExitStack() as held:
        opened, closed = (
            held.enter_context(inside(engine.namespace, socket.create_server, ("", 0))).getsockname()[1] for _ in "12"
        )
        small_server.network = NetworkRules(id="1", opened=[Destination(host="localhost", ports=(opened, opened))])
        agent = start()
        command = f"""host=$(ip route | awk '/default/ {{print $3}}')
            for port in {opened} {closed}; do nc -w 1 $host $port -e true && echo $port; done"""
        agent.ended(before := small_server.submit(command))
        engine.stop_engine()
        engine.start_engine()
        agent.ended(after := small_server.submit(command))
        assert before.texts("stdout") == after.texts("stdout") == [str(opened)]


def test_a_job_whose_network_was_pruned_while_it_waited_starts_on_a_new_one(start, small_server, engine, monkeypatch):
    monkeypatch.setattr(driver, "JUST_NOW_S", 0)
    agent = start()
    job = small_server.submit("hostname -i", project="patient", action=Action.PREPARE)
    agent.until(lambda: job.phase is Phase.READY)
    assert agent.driver.networks.name("patient") in engine.api.prune_networks()["NetworksDeleted"]
    job.action = Action.RUN
    assert agent.ended(job).exit_code == 0
    assert ip_address(job.texts()[0]) in ip_network(agent.driver.networks.bridges()["patient"].subnet)


def test_a_host_that_cannot_set_its_firewall_runs_nothing_unless_told_to(start, small_server, monkeypatch):
    monkeypatch.setattr(firewall, "SCRIPT", f"PATH=/nowhere\n{firewall.SCRIPT}")
    agent = start()
    job = small_server.submit("echo ran")
    assert (agent.ended(job).ending, job.texts()) == (Ending.START_FAILED, [])
    assert "needs iptables" in job.report.detail
    assert ([it.code for it in agent.driver.faults()], small_server.inventories["node"].filters_traffic) == (
        ["no_firewall"],
        True,
    )
    monkeypatch.setattr(agent.driver.firewall, "keep_up", lambda: None)

    agent = start(no_firewall=True)
    peer = {"name": "rank-0", "address": "198.18.0.1", "host_address": "10.0.0.1"}
    gang = {
        "peers": [peer],
        "interface": "gang0",
        "port": 29_500,
        "tunnel": {"id": 7, "mtu": 1400, "prefix_length": 24},
    }
    job = small_server.submit("ip address show gang0 | grep -o 198.18.0.1/24", gang=gang)
    assert (agent.ended(job).exit_code, job.texts()) == (0, ["198.18.0.1/24"])
    assert not small_server.inventories["node"].filters_traffic


def test_neither_an_image_nor_a_variable_adds_a_right_or_a_device(start, small_server, engine, tmp_path):
    wishes = ["NVIDIA_MIG_CONFIG_DEVICES", "NVIDIA_IMEX_CHANNELS", "DOCKER_RESOURCE_GPU", "NVIDIA_MOFED"]
    changes = ["USER root", "VOLUME /var/run", "EXPOSE 22", "WORKDIR /proc/self/fd/7", 'CMD ["sh", "-c", "pwd; env"]']
    changes += ["LABEL gpuyard.agent=other", "ENV KEPT=1", *(f"ENV {name}=all" for name in wishes)]
    image = busybox_image(engine, "gpuyard.test/greedy:1", changes)
    small_server.network = NetworkRules(id="1", policies={"vision": []})
    agent = start()
    job = small_server.submit(image=image, env={"NVIDIA_GDS": "enabled"}, action=Action.PREPARE)
    agent.until(lambda: job.phase is Phase.READY)
    container = container_of(engine, job)
    host = container["HostConfig"]
    assert (host["Privileged"], host["CapDrop"], container["Config"]["User"]) == (False, ["ALL"], "20001:20001")
    assert not any(host[key] for key in ("CapAdd", "Devices", "DeviceRequests", "PidMode", "PortBindings", "Binds"))
    sources = [mount["Source"] for mount in container["Mounts"] if mount["Type"] == "bind"]
    assert all(source.startswith((f"{tmp_path}/", "/dev/shm/gpuyard-")) for source in sources)
    assert container["Config"]["Labels"]["gpuyard.agent"] == agent.driver.agent_id

    job.action = Action.RUN
    agent.ended(job)
    folder, *variables = job.texts("stdout")
    assert (folder, "KEPT=1" in variables) == ("/gpuyard/work", True)
    assert not {line.partition("=")[0] for line in variables} & {*wishes, "NVIDIA_GDS"}
    assert "egress policy" in job.texts("system")[0]


@pytest.fixture
def private(engine, request):
    with closing(Registry(engine, mark=request.node.name)) as registry:
        registry.flowing.set()
        yield registry
        with suppress(APIError):
            engine.api.remove_image(registry.image_id, force=True)


@pytest.fixture
def ask(engine, small_server, tmp_path):
    """Gives the id of the image that a project gets, or why it gets none. Each call is to a restarted agent."""

    def ask(project, image, **launch):
        launch = small_server.submit(project=project, image=image, **launch).launch
        try:
            return Images(engine.api, tmp_path).ensure(launch, print, print, lambda _: None)["Id"]
        except CannotStart as refusal:
            assert refusal.ending is Ending.IMAGE_UNAVAILABLE  # noqa: PT017
            return str(refusal)

    return ask


def spellings(registry):
    digits = registry.image_id.removeprefix("sha256:")
    return [registry.image, f"{registry.image[:-2]}@{registry.digest}", registry.image_id, digits, digits[:12]]


def test_a_private_image_is_not_lent_under_any_name(private, ask):
    assert ask("vision", private.image, registry_login=LOGIN) == private.image_id
    for name in spellings(private):
        assert ask("vision", name) == private.image_id
        assert "another project's" in ask("speech", name)
    for project, name in zip(("speech", "search"), spellings(private), strict=False):
        assert ask(project, name, registry_login=LOGIN) == private.image_id


def test_a_private_image_is_not_lent_when_its_pull_was_never_seen_to_end(private, ask, engine, monkeypatch):
    common, follow = busybox_image(engine), images.Pull.follow

    def follow_and_die(*arguments):
        follow(*arguments)
        raise Interrupted

    with monkeypatch.context() as patch, pytest.raises(Interrupted):  # noqa: PT012
        patch.setattr(images.Pull, "follow", follow_and_die)
        ask("vision", private.image, registry_login=LOGIN)
    assert engine.api.inspect_image(private.image)["Id"] == private.image_id
    for name in spellings(private):
        assert "another project's" in ask("speech", name)
    assert ask("vision", private.image, registry_login=LOGIN) == private.image_id
    assert "another project's" in ask("speech", private.image)
    assert ask("speech", common) == engine.api.inspect_image(common)["Id"]


def test_a_registry_that_only_names_a_private_image_does_not_get_it(private, ask, engine, request):
    assert ask("vision", private.image, registry_login=LOGIN) == private.image_id
    with closing(Registry(engine, mark=request.node.name, hollow=True)) as hollow:
        hollow.flowing.set()
        user = engine.api.create_container(private.image_id, ["true"])
        assert "while a job uses that" in ask("speech", hollow.image)
        engine.api.remove_container(user)
        assert "could not be pulled" in ask("speech", hollow.image)
    assert ask("vision", private.image, registry_login=LOGIN) == private.image_id
    with closing(Registry(engine, mark=request.node.name)) as copy:
        copy.flowing.set()
        assert ask("speech", copy.image, registry_login=LOGIN) == private.image_id


def test_the_host_too_refuses_an_image_from_another_registry(ask, engine):
    image = busybox_image(engine)
    image_id = engine.api.inspect_image(image)["Id"]
    assert ask("vision", image, registries=["gpuyard.test"]) == image_id
    for name in (image, image_id, image_id.removeprefix("sha256:")[:12]):
        assert "not from one of the pool's registries" in ask("vision", name, registries=["docker.io"])
