"""Telemetry over time: sampled, rolled up, summed and expired."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from scheduler.models import Member, MemberSample, Node, NodeSample, PoolPolicy
from scheduler.telemetry.backfill import backfill
from scheduler.telemetry.layout import TIERS, GpuUse, Use
from scheduler.telemetry.sampling import keep_history
from scheduler.telemetry.series import member_series, node_series
from scheduler.telemetry.summaries import Stat, summaries_of
from tests.server.quoting import slices
from tests.support.readings import readings


def sample(clock, host, *loads, **more):
    """One sample for each load. None is a sync that has no reading of the GPUs."""
    for load in loads:
        host.sync(telemetry=readings(host, load, **more))
        keep_history()
        clock.advance(15)


def members(job):
    return list(Member.objects.filter(attempt__job=job))


def test_a_job_has_a_series_for_each_gpu_with_gaps_where_nothing_is_known(clock, api, host):
    host.start(job := api.owner.submit(gpus=2))
    sample(clock, host, 0.5, None, 0)
    keep_history()  # Its last sync still counts,
    clock.advance(45)
    keep_history()  # but no longer.

    history = member_series(members(job))
    (track,) = history.tracks
    assert (history.step_s, len(history.times)) == (15, 7)
    assert [gpu.utilisation for gpu in track.gpus] == [[0.5, None, 0, 0, None, None, None]] * 2
    assert (track.cpu[:3], track.memory_used_mib[0], track.gpus[0].power_w[0]) == ([2, 2, 2], 4096, 300)


def test_sampling_twice_in_a_step_stores_one_sample(clock, host):
    host.sync(telemetry=readings(host, 0.5))
    keep_history()
    clock.advance(5)
    keep_history()
    assert NodeSample.objects.count() == 1


def test_coarser_steps_are_means_of_what_was_known_and_reach_the_present(clock, api, host):
    host.start(job := api.owner.submit(gpus=1))
    sample(clock, host, 1, None, 0.5, 0, None, None, None, None, 0.2, 0.4)

    history = member_series(members(job), points=5)
    assert (history.step_s, history.tracks[0].gpus[0].utilisation) == (60, [0.5, None, 0.3])
    assert MemberSample.objects.filter(step_s=60).count() == 2


def test_samples_expire_and_the_summary_stays(clock, api, host):
    host.start(job := api.owner.submit(gpus=1))
    sample(clock, host, 1, None, 0.5, 0, 0.25, 0.25)
    (member,) = members(job)
    expected = Stat(mean=0.4, peak=1, measured_s=75)
    assert summaries_of([member])[member.pk].gpus[0].utilisation == expected  # two samples are not yet summed
    host.finish(job)

    for place, tier in enumerate(TIERS):
        assert member_series([member]).tracks[0].gpus
        clock.advance(tier.kept.total_seconds() + 3600)
        keep_history()
        for model in (MemberSample, NodeSample):
            assert set(model.objects.values_list("step_s", flat=True)) == {it.step_s for it in TIERS[place + 1 :]}
    summary = summaries_of([member])[member.pk]
    assert (summary.gpus[0].utilisation, summary.cpu) == (expected, Stat(mean=2, peak=2, measured_s=90))
    assert member_series([member]).times == []


def test_a_job_on_a_shared_gpu_learns_nothing_of_its_neighbour_s_load(clock, api, add_host):
    PoolPolicy.objects.update_or_create(pk=1, defaults={"share_gpus": True})
    host = add_host("one", gpus=1)
    host.start(mine := api.owner.submit(gpus=0.5))
    host.start(api.teammate.submit(gpus=0.5))
    sample(clock, host, 0.9)

    (gpu,) = member_series(members(mine)).tracks[0].gpus
    assert (gpu.utilisation, gpu.power_w, gpu.memory_used_mib, gpu.temperature_c) == ([None], [None], [1000], [60])
    (gpu,) = node_series(Node.objects.get(), timezone.now() - timedelta(seconds=15)).tracks[0].gpus
    assert (gpu.utilisation, gpu.memory_used_mib) == ([0.9], [20_000])


def test_a_job_on_a_slice_has_its_own_load_and_not_its_card_s_power(clock, api, add_host):
    host = add_host("mig")
    host.inventory |= {"gpus": slices("mig", "3g.40gb", "1g.10gb")}
    host.sync(inventory=host.inventory)
    host.start(job := api.owner.submit(resources={"mig": "3g.40gb"}))
    sample(clock, host, [0.25, 1], [None, 1])

    (gpu,) = member_series(members(job)).tracks[0].gpus
    assert (gpu.utilisation, gpu.memory_used_mib[0], gpu.power_w) == ([0.25, None], 20_000, [None, None])
    gpus = node_series(Node.objects.get(), timezone.now() - timedelta(seconds=15)).tracks[0].gpus
    assert [gpu.utilisation for gpu in gpus] == [[None], [1]]


def test_a_host_cannot_write_another_s_history_nor_spoil_the_batch(clock, api, host, add_host):
    host.start(job := api.owner.submit(gpus=8))
    other = add_host("other", gpus=1)
    lies = readings(host, 1)
    lies["gpus"].append({"uuid": "GPU-other-0", "power_w": 1e300, "temperature_c": 1e-300})
    other.sync(telemetry=lies)
    sample(clock, host, 0.25)
    assert member_series(members(job)).tracks[0].gpus[0].utilisation == [0.25]


def test_sampling_takes_as_many_statements_for_many_nodes_as_for_one(clock, api, add_host):
    hosts, counts = [], []
    for more in (1, 1, 5):
        for _ in range(more):
            hosts.append(add_host(f"n{len(hosts)}", gpus=2))
            hosts[-1].start(api.owner.submit(gpus=2))
        clock.advance(60)
        for host in hosts:
            host.sync(telemetry=readings(host, 0.5))
        with CaptureQueriesContext(connection) as queries:
            keep_history()
        counts.append(len(queries))
    assert counts[1] == counts[2]
    assert MemberSample.objects.filter(step_s=15).count() == 1 + 2 + 7


def test_a_simulated_past_can_be_written_at_once(clock, api, host, add_host):
    fleet = add_host("sim", gpus=2, runtime="simulated")
    fleet.start(job := api.owner.submit(gpus=1, simulate="9d", time_limit="10d"))
    clock.advance(2 * 86_400 + 90)

    def use(member, at):
        return Use(3, 512, [GpuUse(0.75, 100, 50, 200)])

    backfill([node := Node.objects.get(name="sim")], use)
    history = member_series(members(job))
    assert (history.step_s, set(history.tracks[0].gpus[0].utilisation)) == (600, {0.75})
    recent = node_series(node, timezone.now() - timedelta(minutes=30)).tracks[0]
    assert sorted(set(gpu.utilisation).pop() for gpu in recent.gpus) == [0, 0.75]
    (summary,) = summaries_of(members(job)).values()
    assert summary.cpu == Stat(mean=3, peak=3, measured_s=2 * 86_400 + 90)
    with pytest.raises(ValueError, match="is real"):
        backfill([Node.objects.get(name=host.name)], use)


def test_the_api_gives_a_job_s_and_a_node_s_history(clock, api, host):
    host.start(job := api.owner.submit(gpus=1))
    route = f"/jobs/{job}/telemetry"
    assert api.viewer.read(f"{route}/summary")["results"][0]["cpus"] is None
    sample(clock, host, 0.5, None, 1)

    history = api.viewer.read(f"{route}/history?from=2030-01-01T00:00:15Z")
    assert (history["times"], history["members_left_out"]) == (["2030-01-01T00:00:15Z", "2030-01-01T00:00:30Z"], 0)
    (member,) = history["members"]
    assert (member["node"], member["cpus"], member["gpus"][0]["utilisation"]) == ("gpu-1", [2, 2], [None, 1])
    assert api.viewer.read(f"{route}/history?rank=1")["members"] == []
    assert api.viewer.get(f"{route}/history?from=2031-01-01&to=2030-01-01").status_code == 400
    (summary,) = api.viewer.read(f"{route}/summary")["results"]
    assert summary["gpus"][0]["utilisation"] == {"mean": 0.75, "peak": 1, "measured_s": 30}

    node = api.outsider.read("/nodes/gpu-1/history")
    assert node.keys() == {"simulated", "step_s", "times", "cpu_load", "memory_used_mib", "gpus"}
    assert (len(node["gpus"]), node["gpus"][0]["utilisation"][-4:]) == (8, [None, 0.5, None, 1])
    for query, most in [("from=1970-01-01&points=50", 50), ("from=8000-01-01", 0), ("to=1970-01-01", 0)]:
        assert len(api.outsider.read(f"/nodes/gpu-1/history?{query}")["times"]) <= most
