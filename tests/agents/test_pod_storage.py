"""What a pod is given of a storage, as far as that needs no cluster."""

import os

import pytest

from agents.errors import AgentError, CannotStart
from agents.runtimes.kubernetes import claims
from agents.runtimes.kubernetes.claims import Claims, Share
from agents.runtimes.kubernetes.ports import listening_ports
from agents.runtimes.kubernetes.problems import Problems
from agents.runtimes.kubernetes.storage import ClusterStorage, parse_shares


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
