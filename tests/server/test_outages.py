"""What the server must get right when its parts fail or cross each other."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.db.models import Sum

from agents.protocol import OUT_OF_TOUCH, Inventory
from billing.models import Charge
from projects.actor import SYSTEM
from projects.errors import Unauthenticated
from scheduler.control.metering import meter_running_jobs
from scheduler.inventory.models import Agent, Node
from scheduler.inventory.services import record_inventory, register_agent, revoke_agent
from tests.support.pod_hosts import PlayedCluster
from tests.support.stack import wait_until


def gpu_seconds(job):
    return Charge.objects.filter(reference=f"job:{job}", meter="gpu").aggregate(sum=Sum("quantity", default=0))["sum"]


@pytest.mark.parametrize("agent_is_restarted", [False, True])
@pytest.mark.parametrize(("ended_ago_s", "billed_s"), [(100, 80), (86_400, 60)], ids=["true", "a clock a day off"])
def test_a_pod_that_ends_while_its_api_server_is_away_is_charged_only_to_its_end(
    clock, api, agent_is_restarted, ended_ago_s, billed_s
):
    east = PlayedCluster(api)
    node = east.add("n1")
    node.start(ends := api.owner.submit(gpus=1))
    node.start(goes_on := api.owner.submit(gpus=1))
    node.tell(closed="It is cordoned in Kubernetes.")
    clock.run_for(60, node)
    meter_running_jobs()

    blind = SimpleNamespace(sync=lambda: east.report(holder="restarted", leads=False, nodes=None))
    if not agent_is_restarted:
        node.tell(closed=OUT_OF_TOUCH)
    clock.run_for(120, blind if agent_is_restarted else node)
    meter_running_jobs()

    east.report()
    member = node.member_of(ends)
    node.members[member] |= {"phase": "exited", "ending": "exit", "exit_code": 0, "ended_ago_s": ended_ago_s}
    node.tell()
    meter_running_jobs()
    assert (gpu_seconds(ends), gpu_seconds(goes_on)) == (billed_s, 180)


def test_a_job_that_ends_while_the_server_is_away_is_charged_only_to_its_end(clock, api, host):
    host.start(job := api.owner.submit(gpus=1))
    clock.advance(600)
    meter_running_jobs()
    host.finish(job, ended_ago_s=500)
    assert gpu_seconds(job) == 100


def _waits_for_a_lock():
    with connection.cursor() as cursor:
        cursor.execute("SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))")
        return cursor.rowcount


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("change", ["revoke", "enrol again"])
def test_changing_an_agent_does_not_deadlock_with_its_sync(api, change):
    played = PlayedCluster(api).add("n1")
    agent = Agent.objects.get(name="east")

    def act():
        try:
            if change == "revoke":
                revoke_agent(actor=SYSTEM, agent=Agent.objects.get(name="east"))
            else:
                register_agent(actor=SYSTEM, name="east", server_url="http://testserver")
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as other:
        with transaction.atomic():
            Node.objects.select_for_update(no_key=True).get(name=played.name)  # A sync has come this far.
            done = other.submit(act)
            wait_until(lambda: _waits_for_a_lock() or done.done(), "the change to reach the node")
            record_inventory(agent, played.name, Inventory(**played.inventory | {"storage_paths": ["/new"]}))
        done.result()
    assert Agent.objects.filter(pk=agent.pk, token_digest=agent.token_digest, revoked_at=None).count() == 0


def test_a_sync_that_was_under_way_does_not_bring_a_revoked_host_back(host):
    as_authenticated = Agent.objects.get(name=host.name)
    revoke_agent(actor=SYSTEM, agent=as_authenticated)
    with pytest.raises(Unauthenticated):
        record_inventory(as_authenticated, host.name, Inventory(**host.inventory))
    assert Node.objects.get(name=host.name).retired
