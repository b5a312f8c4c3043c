import json
import signal

import psutil
import pytest

from projects.crypto import decrypt
from projects.models import AuditRecord, Volume
from scheduler.control.tick import tick
from tests.support.stack import wait_until
from tests.volumes.conftest import FEATURES, Browser, visit_now

JOB = {"command": "true", "volumes": {"vault": "/data"}}


@pytest.fixture
def vault(api, root):
    assert api.owner.create("/projects/vision/volumes", name="vault", encrypted=True)["encrypted"]
    return Browser(api.owner, "/projects/vision/volumes/vault")


def key():
    return decrypt(Volume.objects.get(name="vault").key_ciphertext)


def test_a_host_without_gocryptfs_gets_no_such_job_and_the_job_says_why(api, vault, add_host):
    plain = add_host("a-plain", volume_features=["files", "read_only"])
    assert "no node that reaches it has gocryptfs" in api.owner.post("/jobs", JOB).json()["detail"]
    assert "has gocryptfs" in vault.ask("GET", "files").json()["detail"]
    able = add_host("able", volume_features=FEATURES)
    placed = api.owner.submit(**JOB)
    tick()
    waiting = api.owner.submit(**JOB)
    assert plain.sync() == []
    # Its agent is replaced by an older one before it hears of the job.
    assert able.sync(inventory=able.inventory | {"volume_features": []}) == []
    assert "can no longer mount vault with gocryptfs" in api.owner.job(placed)["message"]
    tick()
    assert (api.owner.job(waiting)["state"], "gocryptfs" in api.owner.job(waiting)["message"]) == ("queued", True)


def test_the_key_goes_only_to_the_host_of_a_live_member_that_mounts_the_volume(api, vault, add_host):
    able, other = add_host("able", volume_features=FEATURES), add_host("other", cpus=1, memory_gib=1)
    able.start(job_id := api.owner.submit(**JOB))
    able.start(unrelated := api.owner.submit())
    route = f"/members/{able.member_of(job_id)}/volumes/vault/key"
    assert key() not in json.dumps(able.launches)
    assert able.http.post(route).json() == {"key": key()}
    assert other.http.post(route).status_code == 404
    assert able.http.post(f"/members/{able.member_of(unrelated)}/volumes/vault/key").status_code == 404
    able.finish(job_id)
    assert able.http.post(route).status_code == 404
    assert AuditRecord.objects.filter(action="volume.unlocked", actor="agent:able").count() == 1
    assert key() not in str([*AuditRecord.objects.values(), *Volume.objects.values()])


@pytest.mark.docker  # for the heavy suites' gocryptfs
def test_the_browser_works_on_it_and_the_storage_holds_no_plain_text(api, vault, host, door, root):
    def daemons():
        listed = psutil.process_iter(["name", "cmdline"])
        return [it for it in listed if it.info["name"] == "gocryptfs" and str(root) in str(it.info["cmdline"])]

    def swept():
        door.vaults.sweep((), linger_s=0)  # A clerk may outlast its reply by a moment.
        return not daemons()

    assert vault.put("patients/records.txt", b"marked plain text " * 1_000).status_code == 201
    stored = [path for path in root.rglob("*") if path.is_file()]
    assert max(path.stat().st_size for path in stored) > 18_000
    assert not any(b"marked" in path.read_bytes() or key().encode() in path.read_bytes() for path in stored)
    assert not any("patients" in str(path) or "records" in str(path) for path in stored)
    (daemon,) = daemons()
    assert key() not in str([daemon.cmdline(), daemon.environ()])

    daemon.send_signal(signal.SIGKILL)
    wait_until(lambda: not daemons(), "gocryptfs to die")
    assert vault.read("patients/records.txt") == b"marked plain text " * 1_000
    assert vault.rm("patients", recursive=True).status_code == 204
    (daemon,) = daemons()
    door.vaults.sweep({f"volume-{Volume.objects.get().pk}"}, linger_s=0)
    assert vault.names() == []
    assert daemons() == [daemon]

    api.manager.request("DELETE", vault.route)
    assert Volume.objects.get().key_ciphertext == ""
    visit_now("vault")
    api.owner.create("/projects/vision/volumes", name="vault", encrypted=True)
    assert vault.put("new", b"under a new key").status_code == 201
    wait_until(swept, "gocryptfs to end")
    assert vault.read("new") == b"under a new key"
    wait_until(swept, "gocryptfs to end again")
