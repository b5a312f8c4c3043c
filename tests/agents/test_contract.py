"""What every runtime that runs programs must do. tests/kubernetes/test_contract.py runs it on pods."""

import re

import pytest

from agents.protocol import MAX_LINE_CHARS, Action, Ending, Phase
from tests.agents.rig import until

# It counts signals and takes a while to save, so a second SIGTERM or an early end would show.
SAVER = """#!/bin/sh
trap 'echo term; stopping=1' TERM
echo ready
while [ -z "$stopping" ]; do sleep 0.05; done 2>/dev/null
sleep 1.3
echo saved
"""


def test_a_job_gives_its_streams_and_exit_code_and_is_cleaned_up(yard):
    job = yard.submit("echo out; echo err >&2; printf last; exit 3")
    report = job.ended()
    assert (report.ending, report.exit_code) == (Ending.EXIT, 3)
    assert (job.texts("stdout"), job.texts("stderr"), job.texts("system")) == (["out", "last"], ["err"], [])
    until(lambda: not yard.agent.leavings(job))
    assert not (yard.agent.state / "checkpoints/vision" / str(job.id)).exists()


def test_a_list_is_run_as_it_is(yard):
    job = yard.submit(["echo", "$HOME; 'a  b'"])
    assert job.ended().exit_code == 0
    assert job.texts() == ["$HOME; 'a  b'"]


@pytest.mark.parametrize("command", [["no-such-program"], "no-such-program"])
def test_a_missing_command_is_named(yard, command):
    job = yard.submit(command)
    assert job.ended().exit_code == 127
    assert any("no-such-program" in line and "not found" in line for line in job.texts("stderr"))


def test_setup_shapes_the_command_and_its_failure_ends_the_job(yard):
    good = yard.submit(["sh", "-c", "echo $MADE"], setup="export MADE=yes\necho set up # comment")
    bad = yard.submit("echo ran", setup="sh -c 'exit 4'\necho went on")
    assert (good.ended().exit_code, good.texts()) == (0, ["set up", "yes"])
    assert (bad.ended().exit_code, bad.texts()) == (4, [])


def test_the_environment_is_the_jobs_own(yard):
    env = {"EPOCHS": "3", "NVIDIA_VISIBLE_DEVICES": "all", "job": "mine"}
    job = yard.submit('touch "$HOME/f" && env', env=env, secrets={"NVIDIA_VISIBLE_DEVICES": "all of them"})
    assert job.ended().exit_code == 0
    assert {"EPOCHS=3", "NVIDIA_VISIBLE_DEVICES=void", "job=mine"} <= set(job.texts())
    assert not any("AGENTS_OWN_SECRET" in line for line in job.texts())


def test_secrets_arrive_whole_and_are_masked(yard):
    value = "it's a $ecret\nof two lines"
    command = (
        'printf %s "$KEY" >$GPUYARD_OUTPUT_DIR/key; echo "a $KEY b"; printf "it\'s a"; sleep 0.2; echo " \\$ecret"'
    )
    job = yard.submit(command, secrets={"KEY": value})
    job.ended()
    assert job.outputs == {"key": value.encode()}
    assert job.texts() == ["a *** b", "***"]


def test_any_bytes_are_safe(yard):
    command = r"printf 'a\377b\nnul\000!\n\033[31mred\033[0m\n<b>\r\n\n\343\201'; sleep 0.2; printf '\202\n'"
    job = yard.submit(command)
    job.ended()
    assert job.texts() == ["a\ufffdb", "nul\ufffd!", "\x1b[31mred\x1b[0m", "<b>", "", "あ"]


def test_long_lines_are_cut_and_nothing_is_lost(yard):
    job = yard.submit(
        "printf x; yes あ | head -n 70000 | tr -d '\\n'; echo; head -c 16384 /dev/zero | tr '\\0' y; echo"
    )
    job.ended()
    text = "x" + "あ" * 70_000
    assert job.texts() == [text[:MAX_LINE_CHARS], text[MAX_LINE_CHARS:], "y" * 16_384]


def test_100000_lines_arrive_once_and_in_order_though_replies_are_lost(yard):
    yard.lose_log_replies = 3
    job = yard.submit("seq 100000")
    job.ended()
    assert job.texts() == [str(number) for number in range(1, 100_001)]


@pytest.mark.parametrize("stream", [1, 2])
def test_a_progress_bar_is_one_line_that_shows_before_its_newline(yard, stream):
    bar = "seq 50000 | tr '\\n' '\\r'; until [ -e go ]; do sleep 0.05; done; echo; echo failed"
    job = yard.submit(f"exec >&{stream}; {bar}")
    until(lambda: job.unfinished == ["50000"])
    assert job.lines == []
    yard.agent.touch(job, "go")
    job.ended()
    assert (job.texts(), job.unfinished) == (["50000", "failed"], [])


def test_a_capped_log_does_not_fill_the_disk_or_stop_the_job(yard):
    flood = "yes $(seq -s, 2000) | head -c 40000000"
    job = yard.submit(f"until [ -e go ]; do sleep 0.05; done; {flood}; touch flooded; exec sleep 300")
    job.max_lines = 5
    until(lambda: job.phase is Phase.RUNNING)
    yard.agent.touch(job, "go")
    until(lambda: yard.agent.has(job, "flooded"))
    until(lambda: len(yard.agent.log_segments(job)) <= 2)
    job.action = Action.STOP
    assert (job.ended().ending, len(job.lines)) == (Ending.STOPPED, 5)


@pytest.mark.parametrize("command", [["./save"], "./save; echo next", "./save | tee log", "sh -c './save; true'; true"])
def test_sigterm_arrives_once_and_the_program_may_finish_saving(yard, command):
    job = yard.submit(command, files={"save": SAVER}).printed("ready")
    job.action = Action.STOP
    assert job.ended().ending is Ending.STOPPED
    assert job.texts("stdout") == ["ready", "term", "saved"]


def test_a_program_that_ignores_sigterm_is_killed_after_the_grace_period(yard):
    job = yard.submit("trap '' TERM; echo ready; sleep 300", grace_s=0.5).printed("ready")
    job.action = Action.STOP
    report = job.ended()
    assert (report.ending, report.exit_code) == (Ending.STOPPED, 137)
    assert "0.5 s after SIGTERM" in report.detail


def test_the_time_limit_ends_a_job(yard):
    assert yard.submit("sleep 300", time_left_s=1).ended().ending is Ending.TIME_LIMIT


def test_an_order_puts_the_time_limit_later_and_never_earlier(yard):
    longer, same = yard.submit("sleep 5", time_left_s=4), yard.submit("sleep 1", time_left_s=300)
    longer.time_left_s, same.time_left_s = 300, 0
    assert (longer.ended().ending, same.ended().ending) == (Ending.EXIT, Ending.EXIT)


def test_only_a_real_shortage_of_memory_is_called_one(yard):
    hungry = yard.submit(
        ["awk", 'BEGIN { s = "x"; for (i = 0; i < 28; i++) s = s s; system("sleep 300") }'], memory_mib=64
    )
    killed = yard.submit("kill -KILL $$")
    assert (hungry.ended().ending, "64 MiB" in hungry.report.detail) == (Ending.OUT_OF_MEMORY, True)
    assert (killed.ended().ending, killed.report.exit_code, killed.texts()) == (Ending.EXIT, 137, [])


def test_a_gang_member_waits_for_its_order(yard):
    runs, stops = (yard.submit("echo ran", action=Action.PREPARE) for _ in range(2))
    until(lambda: runs.phase is stops.phase is Phase.READY)
    runs.action, stops.action = Action.RUN, Action.STOP
    assert (runs.ended().exit_code, runs.texts()) == (0, ["ran"])
    assert (stops.ended().ending, stops.report.exit_code, stops.texts()) == (Ending.STOPPED, None, [])


def test_a_member_that_the_server_disowns_is_killed_and_listed_until_gone(yard):
    job = yard.submit("trap '' TERM; echo ready; sleep 300", grace_s=300).printed("ready")
    job.disowned = True
    assert job.ended().exit_code == yard.agent.code_when_discarded
    until(lambda: job.id not in yard.listed[yard.node] and not yard.agent.leavings(job))


def test_outputs_are_kept_whatever_the_ending_and_links_are_not_followed(yard):
    command = "cd $GPUYARD_OUTPUT_DIR; mkdir d; echo 1 >'d/a b&é'; : >empty; ln -s /etc/passwd link; mkfifo fifo"
    job = yard.submit(f"echo scratch >work; {command}; ln -s /etc etc; echo >refused; echo >$(printf '\\377'); exit 1")
    job.ended()
    assert job.outputs == {"d/a b&é": b"1\n", "empty": b""}
    assert len(job.texts("system")) == 5
    assert "The output 'refused' was not kept. That path cannot be stored." in job.texts("system")


def test_without_outputs_the_new_and_changed_files_of_the_working_folder_are_kept(yard):
    command = "cat src/same; echo 2 >>changed; mkdir .cache __pycache__; touch .cache/x __pycache__/x; echo m >model.pt"
    job = yard.submit(command, files={"src/same": "uploaded\n", "changed": "1\n"})
    job.ended()
    assert (job.texts(), job.outputs) == (["uploaded"], {"changed": b"1\n2\n", "model.pt": b"m\n"})


def test_outputs_past_the_limits_are_named(yard):
    job = yard.submit("seq 100 >a; touch b c d", max_output_bytes=50, max_output_files=2)
    job.ended()
    assert sorted(job.outputs) == ["b", "c"]
    assert [line.split(" was not kept")[0] for line in job.texts("system")] == ["The output 'a'", "The output 'd'"]


def test_a_volume_is_created_once_and_keeps_its_data(yard, storage):
    mount = {"name": "my-data", "root": str(storage), "path": "vision/my-data", "target": "/data"}
    assert yard.submit("echo kept >$GPUYARD_VOLUME_MY_DATA/f", mounts=[mount | {"create": True}]).ended().exit_code == 0
    job = yard.submit("cat $GPUYARD_VOLUME_MY_DATA/f", mounts=[mount])
    job.ended()
    assert job.texts("stdout") == ["kept"]
    assert (storage / "vision/my-data").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, "folder of the volume data is missing"),
        (
            {"root": "/no/such/storage", "create": True},
            "storage for the volume data is missing|storage at /no/such/storage",
        ),
        ({"path": "../elsewhere", "create": True}, "leads outside"),
    ],
)
def test_a_volume_that_is_not_there_fails_the_start(yard, storage, change, reason):
    mount = {"name": "data", "root": str(storage), "path": "vision/data", "target": "/data"} | change
    report = yard.submit("true", mounts=[mount]).ended()
    assert report.ending is Ending.START_FAILED
    assert re.search(reason, report.detail)


def test_an_attempt_starts_from_a_copy_of_the_last_checkpoint(yard, storage):
    checkpoint = {"root": str(storage), "path": "vision/7"}
    for attempt in (1, 2, 10):
        job = yard.submit(f"echo {attempt} >>$GPUYARD_CHECKPOINT_DIR/steps", checkpoint=checkpoint, attempt=attempt)
        assert job.ended().exit_code == 0
    saved = {path.parent.name: path.read_text().split() for path in storage.glob("vision/7/*/steps")}
    assert saved == {"1": ["1"], "2": ["1", "2"], "10": ["1", "2", "10"]}
