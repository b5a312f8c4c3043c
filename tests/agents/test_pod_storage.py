"""What a pod is given of a storage, as far as that needs no cluster."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from agents.errors import AgentError, CannotStart
from agents.runtimes.kubernetes import claims
from agents.runtimes.kubernetes.claims import Claims, Share
from agents.runtimes.kubernetes.pod_files import UNPACKED_AT_ONCE, PodFiles
from agents.runtimes.kubernetes.ports import listening_ports
from agents.runtimes.kubernetes.problems import Problems
from agents.runtimes.kubernetes.storage import ClusterStorage, parse_shares
from tests.agents.rig import archive, until
from tests.agents.test_pods import launch


def test_ways_of_writing_a_storage_mean_the_same():
    (share,) = parse_shares(["/mnt/a=b/=nfs.1", " /mnt//a=b=nfs.1\n"])
    assert share == Share("/mnt/a=b", "nfs.1")


@pytest.mark.parametrize("declared", [["/mnt"], ["mnt=nfs"], ["/mnt=NFS"], ["/mnt="], ["/mnt=a", "/mnt/=b"]])
def test_a_bad_storage_option_is_named(declared):
    with pytest.raises(AgentError, match="--storage"):
        parse_shares(declared)


@pytest.mark.parametrize(("uid", "usable", "cause"), [(0, ["here"], "has no folder"), (1_000, [], "is not root")])
def test_a_storage_that_the_agent_cannot_use_is_not_offered(tmp_path, monkeypatch, uid, usable, cause):
    (tmp_path / "here").mkdir()
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    storage = ClusterStorage(None, problems := Problems(), tmp_path, [f"{tmp_path}/here=a", f"{tmp_path}/absent=b"])
    assert storage.keeper.storage_paths == [str(tmp_path / name) for name in usable]
    assert cause in problems.listed()[0].cause


def test_a_claim_that_gets_no_volume_is_a_problem_until_it_does(monkeypatch):
    class Api:
        phase = "Pending"

        def find(self, path):
            return {"metadata": {}, "status": {"phase": self.phase}}

    monkeypatch.setattr(claims, "BIND_S", 0)
    ensure, share = Claims(api := Api(), problems := Problems()).ensure, Share("/mnt", "nfs")
    with pytest.raises(CannotStart, match="got no volume"):
        ensure("gpuyard-vision", share, lambda _: None)
    assert "class nfs needs a free ReadWriteMany volume" in problems.listed()[0].fix
    api.phase = "Bound"
    assert (ensure("gpuyard-vision", share, lambda _: None), problems.listed()) == (share.claim, [])


def test_only_ports_that_listen_on_loopback_count():
    v6 = "0" * 24
    tables = f"""
       0: 0100007F:1F90 00000000:0000 0A 00000000:00000000
       1: 00000000:0050 00000000:0000 0A 00000000:00000000
       2: 0202510A:0051 00000000:0000 0A 00000000:00000000
       3: 0100007F:0052 0100007F:1F90 01 00000000:00000000
       4: {v6}01000000:0053 {v6}00000000:0000 0A 00000000:00000000
       5: {v6}00000000:0054 {v6}00000000:0000 0A 00000000:00000000
       6: {"0" * 16}FFFF00000100007F:0055 {v6}00000000:0000 0A 00000000:00000000
       7: nonsense here 0A
    """
    assert listening_ports(tables.encode()) == {8_080, 80, 83, 84, 85}


def test_only_a_few_uploads_lie_unpacked_on_the_agents_disk_at_once(tmp_path):
    storage, go_on, waiting, filled = ClusterStorage(None, Problems(), tmp_path), threading.Event(), set(), []

    def fetch_upload(member_id, into):
        go_on.wait()
        into.write(archive({"train.py": ""}))

    def fill(number):
        line, server = SimpleNamespace(run=lambda *_: filled.append(number)), SimpleNamespace(fetch_upload=fetch_upload)
        PodFiles(line, "keeper", number, launch(has_upload=True), server, storage).fill(lambda _: waiting.add(number))

    with ThreadPoolExecutor(10) as threads:
        try:
            results = threads.map(fill, range(10))
            until(lambda: (len(waiting), len(os.listdir(storage.scratch))) == (10 - UNPACKED_AT_ONCE, UNPACKED_AT_ONCE))
        finally:
            go_on.set()
        list(results)
    assert (sorted(filled), os.listdir(storage.scratch)) == (list(range(10)), [])
