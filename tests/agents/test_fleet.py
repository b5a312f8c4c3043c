import json
from urllib.parse import urlsplit

import redis
from celery import Celery

from agents.protocol import SYNC_TASK, Action, Ending, Phase
from tests.agents.rig import Agent, until


def fleet(server, folder, size, **credentials):
    inventory = {"runtime": "simulated", "cpu_milli": 8_000, "memory_mib": 1_024}
    (folder / "nodes.json").write_text(json.dumps({f"sim-{number}": inventory for number in range(size)}))
    return Agent(folder, server.credentials("fleet", **credentials), "fleet", "--nodes", folder / "nodes.json")


def test_a_fleet_ends_its_jobs_by_its_own_timers(small_server, tmp_path):
    small_server.sync_every_s = 3_600
    jobs = [small_server.submit(node=f"sim-{number % 100}", simulate_s=number % 3 / 10) for number in range(300)]
    limited = small_server.submit(node="sim-0", simulate_s=300, time_left_s=0.2)
    real = small_server.submit("true", node="sim-0")
    with fleet(small_server, tmp_path, 100):
        assert {(job.ended().ending, job.report.exit_code) for job in jobs} == {(Ending.EXIT, 0)}
        assert (limited.ended().ending, real.ended().ending) == (Ending.TIME_LIMIT, Ending.START_FAILED)
        until(lambda: not list(tmp_path.glob("simulated/*/*.json")))


def test_a_simulated_member_takes_more_time_and_then_finishes(small_server, tmp_path):
    job = small_server.submit(node="sim-0", simulate_s=2.5, time_left_s=2)
    job.time_left_s = 300
    with fleet(small_server, tmp_path, 1):
        assert job.ended().ending is Ending.EXIT
        assert small_server.inventories["sim-0"].extends_limits


def test_simulated_members_survive_a_restart(small_server, tmp_path):
    running = small_server.submit(node="sim-0", simulate_s=300)
    waiting = small_server.submit(node="sim-1", simulate_s=0, action=Action.PREPARE)
    with fleet(small_server, tmp_path, 2) as agent:
        until(lambda: (running.phase, waiting.phase) == (Phase.RUNNING, Phase.READY))
        agent.kill()
        running.action, waiting.action = Action.STOP, Action.RUN
        agent.start()
        assert (running.ended().ending, waiting.ended().ending) == (Ending.STOPPED, Ending.EXIT)


def test_a_celery_task_wakes_a_node_through_the_agents_own_redis_user(small_server, tmp_path, redis_url):
    small_server.sync_every_s = 3_600
    rights = ["on", ">password", "~fleet-test:*", "resetchannels", "+@all", "-@dangerous"]
    address = urlsplit(redis_url)
    own_url = address._replace(netloc=f"fleet-test:password@{address.hostname}:{address.port}").geturl()
    producer = Celery(broker=redis_url, set_as_current=False, fixups=[])
    producer.conf.broker_transport_options = {"global_keyprefix": "fleet-test:"}
    with redis.Redis.from_url(redis_url) as admin, producer:
        admin.execute_command("ACL", "SETUSER", "fleet-test", *rights)
        with fleet(small_server, tmp_path, 2, broker_url=own_url, key_prefix="fleet-test:", queue="agent"):
            until(lambda: len(small_server.inventories) == 2)
            for _ in range(2):
                job = small_server.submit(node="sim-1", simulate_s=0)
                for node in ("unknown", "sim-1"):
                    producer.send_task(SYNC_TASK, [node], queue="agent")
                assert job.ended().exit_code == 0
                admin.client_kill_filter(user="fleet-test")
        assert [denial for denial in admin.acl_log() if denial["username"] == "fleet-test"] == []
        admin.acl_deluser("fleet-test")
