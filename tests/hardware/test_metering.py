"""From a card's counters and a storage's files, through the real agent, to the ledger."""

import os
from types import SimpleNamespace

import pytest

from agents import clock
from agents.files.owner import Owner
from agents.probes.activity import Activity, activity_of, seconds_between
from agents.protocol import SurveyOrders
from agents.surveys import Surveyor
from projects.actor import SYSTEM
from projects.models import Storage
from projects.services.volumes import create_volume
from scheduler.costs.models import StoredData, Survey


def test_a_job_that_starts_and_ends_between_two_looks_pays_for_its_energy(api, machine, yard, tmp_path):
    machine.as_h100_with_nvswitch()
    yard.start()
    for index in range(len(machine.uuids)):
        machine.set(index, energy=9_000_000, utilisation=80)  # What they used before is not the job's.
    go = tmp_path / "go"
    began = clock.now()
    job_id, uuids = yard.run(2, f"until [ -e {go} ]; do sleep 0.02; done")
    first, second = map(machine.uuids.index, uuids)
    machine.set(first, energy=9_000_000 + 3_000_000)
    machine.set(second, energy=600_000)  # The driver was loaded anew.
    go.touch()
    yard.job_when(job_id, lambda job: job["state"] == "succeeded")
    usage = api.owner.read("/usage")
    assert (usage["energy_kwh"], usage["egress_gib"], usage["idle_gpu_seconds"]) == (0.001, None, 0)
    assert 0 < usage["busy_gpu_seconds"] <= 2 * (clock.now() - began)


@pytest.mark.parametrize(
    ("utilisation", "holders", "gap_s", "busy_and_idle_s"),
    [
        ([0.9, 0.05, 0.04, None], 1, 8, (2, 5)),
        ([0.9, 0.9, 0.0, 0.0], 2, 8, (0, 6)),
        ([0.9, 0.9, 0.9, 0.9], 1, 31, (0, 0)),
    ],
    ids=["its own", "shared", "after a gap"],
)
def test_time_is_busy_or_idle_only_where_a_reading_says_so(utilisation, holders, gap_s, busy_and_idle_s):
    later = activity_of(gap_s, dict(zip("abcd", utilisation, strict=True)), dict.fromkeys("abcd", holders))
    assert seconds_between(Activity(at=0, busy=0, idle=1), later) == busy_and_idle_s


def test_volumes_and_checkpoints_are_measured_on_disk_but_not_while_unmounted(cast, host, tmp_path):
    root = tmp_path / "mount"
    Storage.objects.create(name="shared", path=str(root))
    create_volume(actor=SYSTEM, project=cast.vision, name="data")
    for path, mib in [("volumes/vision/data/a/b", 3), ("checkpoints/vision/7-0/1/c", 1), ("checkpoints/speech/d", 2)]:
        (root / path).parent.mkdir(parents=True)
        (root / path).write_bytes(os.urandom(mib * 2**20))
    (root / "volumes/vision/data/link").symlink_to(root / "checkpoints")
    http, server = host.http, SimpleNamespace()
    server.surveys = lambda: SurveyOrders.model_validate_json(http.post("/surveys", {}).content)
    server.send_sizes = lambda report: http.post("/sizes", report.model_dump_json().encode())

    def measured():
        Survey.objects.all().delete()
        Surveyor(server, Owner(), tmp_path / "no checkpoints yet").survey()
        return {(it.project.slug, it.what): it.size // 2**20 for it in StoredData.objects.all()}

    sizes = {("vision", "volume data"): 3, ("vision", "checkpoints"): 1, ("speech", "checkpoints"): 2}
    assert measured() == sizes
    root.rename(tmp_path / "elsewhere")
    root.mkdir()
    assert measured() == sizes
