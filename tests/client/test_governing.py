"""Members, the audit trail and the access review, against the shared stack."""

import csv
import json

from tests.support.stack import wait_until


def test_a_manager_keeps_members_and_reviews_them_and_an_operator_verifies_the_trail(gpuyard, stack, project, work):
    gpuyard("members", "set", "admin", "viewer")
    assert "viewer" in gpuyard("members").stdout
    assert f"viewer of {project}" in gpuyard("access").stdout
    gpuyard("members", "remove", "admin")
    gpuyard("access", "done", "--project", project, "--note", "Q1")
    assert "Only an operator" in gpuyard("access", "grant", "admin", "auditor", code=1).stderr

    assert "role.removed" in gpuyard("audit", "--action", "role.", "-n", "1").stdout
    gpuyard("audit", "--text", "Q1", "--done", "-o", "audit.csv")
    with (work / "audit.csv").open() as file:
        assert [row["action"] for row in csv.DictReader(file)] == ["access.reviewed"]
    wait_until(lambda: stack.api("GET", "audit?action=access.reviewed")["results"][0]["position"], "the chore's link")
    verdict = json.loads(gpuyard("audit", "verify", "--json", variables={"GPUYARD_TOKEN": stack.token}).stdout)
    assert verdict["findings"] == []
    assert verdict["head"]
