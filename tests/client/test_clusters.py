"""Clusters from the command line, against the shared stack."""

import json

from tests.client.test_sharing import operator, undo, words  # noqa: F401 - two are fixtures.


def test_a_cluster_from_start_to_end(gpuyard, operator, client, project, undo):  # noqa: F811
    undo("DELETE", f"clusters/{project}")
    assert "Only an operator" in gpuyard("clusters", "create", project, code=1).stderr
    made = operator("clusters", "create", project, "--migrate-at", "90%", "--cool-down", "3h", "--storage", "local")
    assert "storage local overflow no" in words(made)
    assert (client.cluster(project).migrate_at, client.cluster(project).cool_down_s) == (90, 10_800)
    assert "migrate-at off" in words(operator("clusters", "set", project, "--migrate-at", "off"))
    assert operator("clusters", "token", project, "--kubernetes").stdout.startswith("gpuyard-agent kubernetes --server")
    assert project in [it["name"] for it in json.loads(gpuyard("clusters", "--json").stdout)]

    assert f"it may run only in {project}" in gpuyard("run", "--cluster", project, "--", "true", code=1).stderr
    job = client.submit({"command": "sleep 600", "resources": {"cpus": 0.1, "memory": "64MB"}})
    undo("POST", f"jobs/{job.id}/cancel")
    assert f"{project} has no nodes" in operator("move", str(job.id), project, code=1).stderr
    assert client.moves(job=job.id) == []
    operator("clusters", "delete", project)
    assert project not in [it.name for it in client.clusters()]
