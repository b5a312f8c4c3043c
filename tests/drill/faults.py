"""The faults. Each begins, yields while it lasts, heals, and returns what shows that it has bitten.

Each waits for its own proof, so one that does not bite fails the drill, and a slow machine only makes it longer.
"""

import signal
import time
from dataclasses import dataclass

import psycopg
import redis
import requests

from tests.drill.host_parts import DAY_S
from tests.drill.pool import DrillHost, Pool, until
from tests.drill.testimony import Sentinel


@dataclass
class Scene:
    pool: Pool
    host: DrillHost  # where the sentinel was when the fault began
    sentinel: Sentinel

    def let_print(self, steps):
        goal = self.sentinel.steps() + steps
        self._await(lambda: self.sentinel.steps() >= goal)

    def end_sentinel(self):
        self.sentinel.end()
        self._await(lambda: self.sentinel.runs()[-1].exited)

    def _await(self, condition):
        # On a slow machine its node may have been lost before the fault, and it cannot run again until afterwards.
        until(lambda: condition() or not self.host.containers(self.sentinel.id), f"job {self.sentinel.id} to go on")


def _heartbeat_age(pool, part):
    query = "SELECT extract(epoch FROM now() - at) FROM scheduler_heartbeat WHERE name = %s"
    return pool.sql(query, part)[0][0]


def _fails(action, error):
    try:
        action()
    except error:
        return True
    except (redis.RedisError, requests.RequestException):
        pass  # It fails in another way, as a process does that is still dying.
    return False


def _redis(pool):
    return redis.Redis.from_url(pool.setting("REDIS_URL"), socket_timeout=1, retry=None)


def kill_web(scene):
    pool = scene.pool
    with pool.without("web"):
        until(lambda: _fails(lambda: pool.get("nodes"), requests.ConnectionError), "the API to be away")
        yield
        scene.let_print(4)
        scene.end_sentinel()
    until(lambda: pool.get("nodes"), "the API to be back")
    return "The API refused connections, and a job ended meanwhile."


def _kill_worker(pool, name, part, silent_s):
    with pool.without(name):
        yield
        until(lambda: _heartbeat_age(pool, part) > silent_s, f"{part} to stand still")
    pool.await_heartbeats()
    return f"The {part} heartbeat stood still for over {silent_s} s."


def kill_scheduler(scene):
    return (yield from _kill_worker(scene.pool, "scheduler", "scheduler", 3))


def kill_beat(scene):
    return (yield from _kill_worker(scene.pool, "beat", "metering", 7))


def kill_workers(scene):
    with scene.pool.without("forecasts"):
        pass
    return (yield from _kill_worker(scene.pool, "chores", "metering", 7))


def _end_postgres(scene, how):
    pool, started = scene.pool, "SELECT pg_postmaster_start_time()"
    before = until(lambda: pool.sql(started), "PostgreSQL")
    with pool.without("postgres", how):
        assert _fails(lambda: pool.sql(started), psycopg.OperationalError)
        status = pool.request("GET", "nodes").status_code
        assert status >= 500
        yield
        scene.let_print(4)
        scene.end_sentinel()
    until(lambda: pool.sql(started) != before, "PostgreSQL to be back")
    pool.await_heartbeats()
    return f"The API answered {status}, and a job ended meanwhile."


def restart_postgres(scene):
    return (yield from _end_postgres(scene, signal.SIGINT))


def crash_postgres(scene):
    log, words = scene.pool.data / "logs/postgres.log", "automatic recovery in progress"
    before = log.read_text().count(words)
    proof = yield from _end_postgres(scene, signal.SIGQUIT)
    assert log.read_text().count(words) > before
    return f"{proof} PostgreSQL recovered from its write-ahead log."


def flush_redis(scene):
    with redis.Redis.from_url(scene.pool.setting("REDIS_URL")) as client:
        client.set("drill", 1)
        keys, _ = client.pipeline().dbsize().flushall().execute()
        assert not client.exists("drill")
    yield
    scene.pool.await_heartbeats()
    return f"{keys} keys were wiped."


def stop_redis(scene):
    pool = scene.pool
    with pool.without("redis"), _redis(pool) as client:
        until(lambda: _fails(client.ping, redis.ConnectionError), "Redis to be away")
        yield
        scene.end_sentinel()
    pool.await_heartbeats()
    return "Redis refused connections, and came back empty."


def freeze_redis(scene):
    server = scene.pool.children()["redis"]
    server.suspend()
    try:
        with _redis(scene.pool) as client:
            until(lambda: _fails(client.ping, redis.TimeoutError), "Redis to hang")
        yield
        scene.let_print(12)
    finally:
        server.resume()
    scene.pool.await_heartbeats()
    return "Redis took connections, and answered none."


def _restart_agent(scene):
    """Until the new one has synced."""
    scene.host.agent.kill()
    scene.host.agent.start()
    _await_sync(scene, time.time() + 1)


def _await_sync(scene, since):
    def synced():
        assert scene.host.agent.process.poll() is None, f"The agent has ended:\n{scene.host.agent.output()[-2000:]}"
        query = "SELECT last_seen_at > to_timestamp(%s) FROM scheduler_node WHERE name = %s"
        return scene.pool.sql(query, since, scene.host.name)[0][0]

    until(synced, f"{scene.host.name} to sync")


def _await_backlog(scene):
    """Until the sentinel has printed lines that the server lacks."""
    scene.let_print(8)
    return max(0, 2 * scene.sentinel.steps() - until(lambda: [scene.sentinel.stored_lines()], "PostgreSQL")[0])


def kill_agent(scene):
    scene.host.agent.kill()
    try:
        yield
        behind = _await_backlog(scene)
        scene.end_sentinel()
        assert scene.host.agent.process.returncode == -signal.SIGKILL
    finally:
        scene.host.agent.start()
    _await_sync(scene, time.time())
    return f"A job on {scene.host.name} printed {behind} lines and ended with no agent."


def _await_silence(scene):
    query = "SELECT now() - last_seen_at > interval '6 s' FROM scheduler_node WHERE name = %s"
    until(lambda: scene.pool.sql(query, scene.host.name)[0][0], f"{scene.host.name} to fall silent")


def partition_briefly(scene):
    with scene.host.cut_off():
        yield
        _await_silence(scene)
        behind = _await_backlog(scene)
    _await_sync(scene, time.time())
    return f"{scene.host.name} missed a sync, and {behind} lines waited on it."


def partition_until_lost(scene):
    with scene.host.cut_off():
        yield
        until(lambda: scene.pool.node_state(scene.host) == "lost", f"{scene.host.name} to be lost")
        stranded = len(scene.host.job_containers())
    return f"{scene.host.name} was declared lost. It still had {stranded} containers."


def _skew_clock(scene, seconds):
    host = scene.host
    host.clock.shift(seconds)
    try:
        yield
        _restart_agent(scene)
        scene.let_print(4)
        scene.end_sentinel()
        until(lambda: scene.sentinel.job()["ended_at"], f"job {scene.sentinel.id} to end")
        readings = until(host.clock.wrong_readings, "the agent to read its clock")
    finally:
        host.clock.shift(0)
    return f"The agent of {host.name} read the wrong time {readings:,} times, was restarted, and saw a job end."


def clock_a_day_ahead(scene):
    return (yield from _skew_clock(scene, DAY_S))


def clock_a_day_behind(scene):
    return (yield from _skew_clock(scene, -DAY_S))


def fill_log_disk(scene):
    host = scene.host
    with host.disk.full():
        yield
        until(lambda: host.disk.top_up() or scene.pool.node_state(host) == "unhealthy", f"{host.name} to be closed")
        host.disk.top_up()
        scene.let_print(12)
        host.disk.top_up()
        _restart_agent(scene)
        host.disk.top_up()
        scene.let_print(8)
    scene.pool.wait_for_node(host.name)
    return f"{host.name} closed itself, while a job printed on and its agent was restarted."


OF_THE_SERVER = (
    *(kill_web, kill_scheduler, kill_beat, kill_workers),
    *(restart_postgres, crash_postgres, flush_redis, stop_redis, freeze_redis),
)
OF_A_HOST = (kill_agent, partition_briefly, partition_until_lost, clock_a_day_ahead, clock_a_day_behind, fill_log_disk)
