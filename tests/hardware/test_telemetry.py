import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents.probes.usage import Usage, container_usage
from scheduler.inventory.queries import load_pool
from tests.agents.rig import until

UNKNOWN = dict.fromkeys(["utilisation", "memory_used_mib", "temperature_c", "power_w", "energy_j"])


def readings(node):
    return [gpu["telemetry"] for gpu in node["gpus"]]


def test_readings_come_in_plain_units_and_missing_ones_are_null(machine, yard):
    machine.as_geforce().set(0, utilisation=87, used_mib=9_000, reserved_mib=400, power=301_500, temperature=71)
    machine.add("NVIDIA GB10", None, power=2**32 - 1, temperature=2**32 - 1, utilisation=2**32 - 1)
    yard.start()
    node = until(lambda: (node := yard.step())["telemetry"]["cpu_load"] is not None and node)
    assert readings(node) == [
        {"utilisation": 0.87, "memory_used_mib": 9_000, "temperature_c": 71, "power_w": 301.5, "energy_j": 5_000},
        UNKNOWN | {"memory_used_mib": 0, "temperature_c": 41},
        UNKNOWN,
    ]
    assert 0 < node["telemetry"]["disk_free_mib"] < node["telemetry"]["disk_mib"]
    assert node["telemetry"]["memory_used_mib"] > 0
    assert [gpu.load for gpu in load_pool()[0].gpus] == [0.87, None, None]


def test_a_job_s_use_is_its_own(api, machine, yard):
    machine.as_h100_with_nvswitch()
    job_id, uuids = yard.start().run(2, "while :; do :; done")
    first, second = map(machine.uuids.index, uuids)

    def member():
        yard.step()
        [member] = api.viewer.read(f"/jobs/{job_id}/telemetry")["results"]
        return member

    assert member()["telemetry"]["cpus"] is None
    machine.set(first, energy=5_700_000, utilisation=93, processes=f"{yard.newest_pid()} 700\n1 50")
    machine.set(second, energy=20_000, processes=f"{yard.newest_pid()} 300")  # The driver was loaded anew.
    assert until(lambda: member()["telemetry"]["cpus"]) > 0
    used = member()["telemetry"]
    assert (used["gpu_memory_used_mib"], used["gpu_energy_j"], used["received_bytes"]) == (1_000, 720, None)
    assert [(gpu["uuid"], gpu["utilisation"]) for gpu in member()["gpus"]] == [(uuids[0], 0.93), (uuids[1], 0)]
    machine.set(second, processes=f"{yard.newest_pid()} -1")
    assert member()["telemetry"]["gpu_memory_used_mib"] is None

    machine.set(second, energy=30_000)
    yard.start()
    assert member()["telemetry"]["gpu_energy_j"] == 730


def test_the_energy_of_a_shared_card_is_nobody_s(api, machine, yard):
    machine.as_a100_with_mig()
    api.operator.change("/policy", share_gpus=True)
    jobs = [yard.start().run(0.5)[0], yard.run(0.5)[0], yard.run(mig="3g.40gb")[0]]
    yard.step()
    members = [api.owner.read(f"/jobs/{job_id}/telemetry")["results"][0] for job_id in jobs]
    assert [(each["telemetry"]["gpu_energy_j"], each["gpus"][0]["energy_j"]) for each in members] == [(None, 5_000)] * 3


def test_an_exporter_fills_in_what_nvml_lacks(machine, yard):
    machine.as_a100_with_mig().set(1, power=None, temperature=None, utilisation=12)
    cut, whole = machine.uuids
    page = f"""
        # TYPE DCGM_FI_DEV_GPU_UTIL gauge
        DCGM_FI_PROF_GR_ENGINE_ACTIVE{{gpu="0",UUID="{cut}",GPU_I_PROFILE="3g.40gb",GPU_I_ID="5"}} 0.75
        DCGM_FI_PROF_GR_ENGINE_ACTIVE{{gpu="0",UUID="{cut}",GPU_I_ID="3"}} NaN
        DCGM_FI_DEV_GPU_UTIL{{gpu="0",UUID="{cut}"}} 33
        DCGM_FI_DEV_GPU_UTIL{{gpu="1",UUID="{whole}"}} 99
        DCGM_FI_DEV_POWER_USAGE{{gpu="1", pod="a \\"}} b", UUID="{whole}"}} 409.692000 1700000000
        DCGM_FI_DEV_GPU_TEMP{{gpu="1", UUID="{whole}"}} 9223372036854775794
    """

    class Metrics(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(page.encode())

    with HTTPServer(("127.0.0.1", 0), Metrics) as exporter:
        threading.Thread(target=exporter.serve_forever, args=[0.02], daemon=True).start()
        gpus = readings(yard.start(dcgm=f"http://127.0.0.1:{exporter.server_port}/metrics").node())
        assert [gpu["utilisation"] for gpu in gpus] == [None, None, 0.75, 0.12]
        assert [(gpu["power_w"], gpu["temperature_c"]) for gpu in gpus[2:]] == [(70, 30), (409.692, None)]
        page = "<html>"
        assert [gpu["utilisation"] for gpu in readings(yard.step())] == [None, None, None, 0.12]
        exporter.shutdown()


def test_readings_and_steady_faults_cost_a_sync_no_query(machine, yard):
    machine.as_h100_with_nvswitch().set(0, temperature=95)
    yard.start()
    machine.set(1, utilisation=50)
    yard.monitor.look()
    with CaptureQueriesContext(connection) as queries:
        yard.agent.sync()
    statements = [query["sql"].split()[0] for query in queries if "SAVEPOINT" not in query["sql"]]
    assert statements == ["SELECT", "SELECT", "SELECT", "UPDATE"]  # the token, the node, its members; the node
    assert readings(yard.node())[1]["utilisation"] == 0.5


@pytest.mark.parametrize(
    "files",
    [
        {
            "7/cgroup": "0::/system.slice/docker-abc.scope",
            "system.slice/docker-abc.scope/cgroup.procs": "7\n9",
            "system.slice/docker-abc.scope/cpu.stat": "usage_usec 1500000\nuser_usec 1",
            "system.slice/docker-abc.scope/memory.current": "5000",
            "system.slice/docker-abc.scope/memory.stat": "anon 1\ninactive_file 1000",
        },
        {
            "7/cgroup": "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc\n0::/docker/abc",
            "memory/docker/abc/cgroup.procs": "7\n9",
            "cpuacct/docker/abc/cpuacct.usage": "1500000000",
            "memory/docker/abc/memory.usage_in_bytes": "5000",
            "memory/docker/abc/memory.stat": "inactive_file 1\ntotal_inactive_file 1000",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_a_container_s_use_is_read_from_its_control_group(tmp_path, files):
    traffic = "Inter-|\n face |\n    lo: 5 0 0 0 0 0 0 0 5 0\n  eth0:300 0 0 0 0 0 0 0 40 0"
    traffic += "\n gang0: 7 0 0 0 0 0 0 0 900 0"
    for name, text in (files | {"7/net/dev": traffic}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert container_usage("abc", 7, True, tmp_path, tmp_path) == Usage(frozenset({7, 9}), 1.5, 4_000, 307, 940, 40)
    assert container_usage("another", 7, True, tmp_path, tmp_path) is None
    assert container_usage("abc", 7, False, tmp_path, tmp_path).sent_bytes is None
