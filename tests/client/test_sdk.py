import dataclasses
from datetime import date, datetime
from decimal import Decimal

import pytest

from gpuyard import ApiError, AuthenticationError, Client, FileError, NotFoundError, WaitTimeoutError
from gpuyard._download import download
from gpuyard._http import Api


def test_a_folder_runs_and_its_outputs_come_back(client, work, project, monkeypatch):
    (work / "go.sh").write_text('echo "$WORD"; echo oops >&2; echo 42 > "$GPUYARD_OUTPUT_DIR/answer"')
    monkeypatch.chdir(work)
    job = client.run(["sh", "go.sh"], env={"WORD": "hello"}, resources={"cpus": 1}, max_cost=Decimal("2.50"))
    lines = {(line.stream, line.text) for line in client.logs(job.id, follow=True) if line.stream != "system"}
    assert lines == {("stdout", "hello"), ("stderr", "oops")}

    job = client.wait(job.id)
    assert (job.ended, job.state, job.exit_code, job.project) == (True, "succeeded", 0, project)
    assert isinstance(job.cost, Decimal)
    assert job.submitted_at <= job.started_at <= job.ended_at <= datetime.now().astimezone()
    assert [event.state for event in client.events(job.id)][-1] == "succeeded"
    assert [(output.path, output.size) for output in client.outputs(job.id)] == [("answer", 3)]
    assert [path.read_text() for path in client.download(job.id, "answer")] == ["42\n"]
    assert client.usage(project=project, start=date(2020, 1, 1)).cost == job.cost


def test_a_job_file_can_be_waited_for_and_cancelled(client, work):
    (work / "job.yaml").write_text("command: sleep 600\n")
    job = client.submit(work / "job.yaml")
    with pytest.raises(WaitTimeoutError):
        client.wait(job.id, timeout_s=0.2)
    client.cancel(job.id)
    assert client.wait(job.id).state == "cancelled"


def test_lists_go_on_past_the_first_page(client, monkeypatch):
    monkeypatch.setattr("gpuyard._client.MAX_PAGE_SIZE", 2)
    ids = [client.submit({"command": "true", "simulate": "1s", "name": f"n{n}"}).id for n in range(5)]
    assert [job.id for job in client.jobs(limit=None)] == ids[::-1]
    assert [job.id for job in client.jobs(limit=3)] == ids[:1:-1]
    assert [job.id for job in client.jobs(search="n3")] == [ids[3]]
    assert {node.name: len(node.gpus) for node in client.nodes() if node.simulated} == {
        "sim-1": 8,
        "sim-2": 8,
        "sim-3": 4,
    }


def test_refusals_carry_code_status_and_fields(client, stack, project):
    with pytest.raises(ApiError) as refusal:
        client.submit({"command": "true", "resources": {"memory": "64"}})
    assert (refusal.value.code, refusal.value.status) == ("invalid", 400)
    assert [error["field"] for error in refusal.value.errors] == ["resources.memory"]
    with pytest.raises(NotFoundError):
        client.job(999_999)
    with pytest.raises(AuthenticationError):
        Client(stack.url, "wrong").me()
    with pytest.raises(ApiError, match="Drop one"):
        Client(stack.url, stack.token).submit({"command": "true", "project": "default"}, project=project)


def test_a_submit_whose_reply_is_lost_makes_one_job(client, work, monkeypatch):
    send, lost = Api._open, []

    def lose_each_first_reply(api, method, route, *arguments, **options):
        reply = send(api, method, route, *arguments, **options)
        if method == "POST" and route not in lost:
            lost.append(route)
            raise api.unreachable(ConnectionResetError())
        return reply

    monkeypatch.setattr(Api, "_open", lose_each_first_reply)
    (work / "data").write_text("whole")
    job = client.wait(client.run("cat data", folder=work).id)
    assert lost == ["/jobs/check", "/uploads", "/jobs"]
    assert client.jobs() == [job]
    assert "whole" in [line.text for line in client.logs(job.id)]


def test_a_damaged_or_misplaced_output_is_not_saved(client, work):
    job = client.wait(client.submit({"command": 'echo a > "$GPUYARD_OUTPUT_DIR/a"'}).id)
    [output] = client.outputs(job.id)
    faults = [({"sha256": "0" * 64}, "bad_checksum")]
    faults += [({"path": path}, "unsafe_path") for path in ("../a", str(work / "a"), "..", "b/../../a")]
    for change, code in faults:
        with pytest.raises(FileError) as refusal:
            download(client._api, job.id, [dataclasses.replace(output, **change)], work / "out", force=True)
        assert refusal.value.code == code
    assert [path for path in work.rglob("*") if path.is_file()] == []
