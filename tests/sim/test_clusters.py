"""Clusters in a replay."""

import csv
import io

import pytest
from django.core.management import CommandError, call_command

NODES = "name,gpus,gpu_model,cpus,memory_mib,cluster\no,8,H100,64,65536,own\nc,8,H100,64,65536,cloud\n"
JOBS = """id,submit_s,user,project,nodes,gpus,cpus,memory_mib,gpu_models,limit_s,run_s
short,0,u,p,1,8,1,1024,,3600,3600
long,1,u,p,1,8,1,1024,,40000,36000
"""
PRICES = "clusters:\n  own: {gpu_price: 1%s}\n  cloud: {gpu_price: 4%s}\nprojects:\n  p: {%s}\n"


def simulate(folder, policy):
    for name, text in (("nodes", NODES), ("jobs", JOBS), ("policy", policy)):
        (folder / name).write_text(text)
    said = io.StringIO()
    call_command("simulate", *(f"--{it}={folder / it}" for it in ("nodes", "jobs", "policy", "out")), stdout=said)
    rows = [row for row in csv.DictReader((folder / "out").read_text().splitlines()) if row["id"] == "long"]
    return [(row["node"], float(row["start_s"]), float(row["end_s"])) for row in rows], " ".join(
        said.getvalue().split()
    )


@pytest.mark.parametrize(
    ("settings", "runs", "figure"),
    [
        (("", "", ""), [("c", 1, 36_001)], "GPU cost 328.00"),
        (("", "", "choose: cheapest"), [("o", 3600, 39_600)], "GPU cost 88.00"),
        ((", move_waiting_at: 90", ", overflow: true", ""), [("c", 601, 36_601)], "Waiting jobs moved 1"),
        (("", ", migrate_to_save: 50", "checkpoints: true"), [("c", 1, 3630), ("o", 3630, 36_001)], "Migrations 1"),
    ],
)
def test_a_job_goes_where_the_policy_file_sends_it(tmp_path, settings, runs, figure):
    schedule, summary = simulate(tmp_path, PRICES % settings)
    assert schedule == runs
    assert figure in summary


def test_a_cluster_that_has_no_node_is_refused(tmp_path):
    with pytest.raises(CommandError, match=r"line 5: .*no node is in the cluster clod; the node list has cloud, own"):
        simulate(tmp_path, PRICES % ("", "", "clusters: [clod]"))
