"""A job's secrets on its host: in memory and in the job, and nowhere else."""

import json
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.files.memory import find_memory
from agents.files.workspace import Workspace
from agents.logs.lines import LineAssembler, Pending
from agents.logs.masking import Masker
from agents.protocol import Action, Ending, Phase
from agents.runtimes.docker.output import PIECE_BYTES
from agents.runtimes.docker.visit import DockerVisit
from tests.agents.rig import until
from tests.agents.test_logs import lines_of
from tests.support.images import busybox_image

VALUE = "marked-7f3a 'value' $1"
GATE = "until [ -e go ]; do sleep 0.05; done"


def files_with(text, folder):
    return subprocess.run(["grep", "-rlF", "-D", "skip", text, folder], capture_output=True, text=True).stdout.split()


# A secret's lines are capitals and the rest of the output is not, so any capital that shows is a leak.
_lines = st.text("ABÉ🔑", min_size=1, max_size=12)
_values = st.builds(str.join, st.sampled_from(["\n", "\r\n", "\r"]), st.lists(_lines, min_size=1, max_size=3))
_noise = st.lists(
    st.sampled_from(["x", "é", " ", "\n", "\r", "\r\n", "\b", "\x1b[0m", "y" * (PIECE_BYTES - 3)]), max_size=4
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(_values, st.lists(_noise, min_size=2, max_size=4), st.booleans(), st.sets(st.integers(-40, 40), max_size=12))
def test_no_part_of_a_secret_shows_however_output_is_cut(value, noise, in_terminal, cuts):
    printed = value.replace("\n", "\r\n") if in_terminal else value
    output = printed.join(f".{''.join(parts)}." for parts in noise).encode()
    frames = range(0, len(output), PIECE_BYTES)
    edges = sorted({0, len(output), *frames, *((frame + cut) % len(output) for frame in frames for cut in cuts)})
    shown, assembler = [], LineAssembler(Masker([value]))
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        shown += [*assembler.feed(output[start:end]), assembler.unfinished()]
        # As an agent that restarts here
        assembler = LineAssembler(Masker([value]), Pending.model_validate_json(assembler.pending.model_dump_json()))
    shown += assembler.finish()
    assert not set("".join(shown)) & set("ABÉ🔑\ufffd")
    assert set("".join(lines_of([output.replace(b"\r", b"\n")]))) & set("ABÉ🔑")


@pytest.mark.parametrize(
    ("value", "output", "lines"),
    [("hunter2", b"...ter2\rhun\n", ["***"]), ("a\r\nb", b"a\nb\n", ["***"]), ("hunter2", b"50%\rhunter2\r", ["***"])],
)
def test_a_secret_is_masked_where_carriage_returns_change_it(value, output, lines):
    assert lines_of([output], [value]) == lines


def test_a_secret_stays_off_the_disk_and_is_masked_across_a_restart_and_the_loss_of_memory(yard, runtime):
    padding = f"head -c {PIECE_BYTES - 5} /dev/zero | tr '\\0' x"
    first, rest = 'printf %s "$KEY" | head -c 9', 'printf "%s\\n" "$KEY" | tail -c +10'
    whole = 'echo "$KEY"' if runtime == "docker" else "echo '***'"  # A plain process's output is spooled in the clear.
    login = {"username": "robot", "password": "marked-login"}
    command = f"{whole}; echo ready >&2; {padding}; {first}; {GATE}; {rest}"
    job = yard.submit(command, secrets={"KEY": VALUE}, registry_login=login).printed("ready").printed("***")
    folder = yard.agent.folder(job)
    memory = find_memory(Workspace(folder))
    assert files_with(job.launch.sealing_key, memory)
    for text in ("marked-7f3a", "marked-login", job.launch.sealing_key):
        assert files_with(text, yard.agent.state) == []

    yard.agent.kill()
    shutil.rmtree(memory)
    yard.agent.start()
    memory = until(lambda: find_memory(Workspace(folder)))
    (folder / "work/go").touch()
    assert (job.ended().exit_code, job.texts("stdout")) == (0, ["***", "x" * (PIECE_BYTES - 5) + "***"])
    until(lambda: not memory.exists())


def test_the_record_of_an_older_agent_is_sealed_and_its_job_runs_on(yard):
    job = yard.submit(f'{GATE}; echo "$KEY"', secrets={"KEY": VALUE})
    until(lambda: job.phase is Phase.RUNNING)
    yard.agent.kill()
    path = yard.agent.folder(job) / "member.json"
    record = json.loads(path.read_text())
    del record["sealed"], record["launch"]["sealing_key"]
    record["launch"]["secrets"] = {"KEY": VALUE}
    path.write_text(json.dumps(record))
    yard.agent.start()
    until(lambda: "marked" not in path.read_text())
    (yard.agent.folder(job) / "work/go").touch()
    assert (job.ended().exit_code, job.texts()) == (0, ["***"])


def test_a_reason_for_failure_is_masked(yard):
    mount = {"name": "data", "root": "/missing/marked-root", "path": "p", "target": "/data"}
    assert "marked-root" in yard.submit("true", mounts=[mount]).ended().detail
    job = yard.submit("true", mounts=[mount], secrets={"KEY": "marked-root"})
    assert (job.ended().ending, "/missing/***" in job.report.detail) == (Ending.START_FAILED, True)


@pytest.mark.docker
@pytest.mark.parametrize("runtime", ["docker"], indirect=True)
def test_the_engine_stores_no_secret_even_for_an_image_without_a_shell(yard, engine, runtime):
    image = busybox_image(engine, "gpuyard.test/no-shell:1", without=["sh"])
    program = 'BEGIN { print length(ENVIRON["KEY"]); fflush(); while (1) continue }'
    job = yard.submit(["awk", program], image=image, secrets={"KEY": VALUE}, cpu_milli=50).printed(str(len(VALUE)))
    (container,) = engine.api.containers(filters={"label": f"gpuyard.member={job.id}"})
    assert files_with("PYTHONUNBUFFERED", engine.folder / "data/containers")
    assert "marked" not in json.dumps(engine.api.inspect_container(container))
    assert files_with("marked-7f3a", engine.folder / "data/containers") == []
    visit = DockerVisit(engine.api, container["Id"], ["env"], None)
    assert f"KEY={VALUE}" in b"".join(data for _, data in iter(visit.read, None)).decode().splitlines()
    job.action = Action.STOP
    assert job.ended().exit_code == 143
