import pytest

from marketplace.advice.signs import find_cause
from marketplace.quoting.changes import apply_change
from scheduler.control.tick import tick
from scheduler.jobs.logs import archive_logs
from scheduler.models import Member, Queue

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 3, in <module>', "    step()"]
TORCHRUN = [
    "[rank1]: torch.distributed.DistBackendError: NCCL error: remote process exited",
    "E0101 10:00:00.000000 12 torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank: 0",
    *TRACEBACK,
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
    "train.py FAILED",
    *["  error_file: <N/A>", "  traceback : To enable traceback see the manual"] * 40,
]
CHAIN = "During handling of the above exception, another exception occurred:"


@pytest.mark.parametrize(
    ("cause", "evidence"),
    [
        ("gpu_memory", OOM),
        ("gpu_memory", "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying"),
        ("gpu_memory", "OOM when allocating tensor with shape[64,3] and type float on /device:GPU:0 by allocator"),
        ("memory", "numpy.core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB"),
        ("memory", "RuntimeError: DataLoader worker (pid 77) is killed by signal: Killed."),
        ("memory", "java.lang.OutOfMemoryError: Java heap space"),
        ("disk_full", "OSError: [Errno 28] No space left on device"),
        ("cuda_mismatch", "RuntimeError: CUDA error: no kernel image is available for execution on the device"),
        ("cuda_mismatch", "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory"),
        ("no_gpu", "RuntimeError: No CUDA GPUs are available"),
        ("gpu_code", "RuntimeError: CUDA error: device-side assert triggered"),
        ("missing_package", "ModuleNotFoundError: No module named 'timm'"),
        ("install_failed", "ERROR: No matching distribution found for torhc"),
        ("missing_command", "sh: 1: pyhton: not found"),
        ("missing_file", "FileNotFoundError: [Errno 2] No such file or directory: '/data/x'"),
        ("permission", "PermissionError: [Errno 13] Permission denied: '/x'"),
        ("network", "socket.gaierror: [Errno -3] Temporary failure in name resolution"),
        ("crash", "Segmentation fault (core dumped)"),
        (None, "ValueError: bad shape"),
    ],
)
def test_the_cause_is_found_behind_a_launcher_s_own_report(cause, evidence):
    for texts in ([*TRACEBACK, evidence], [*TRACEBACK, evidence, *TORCHRUN]):
        sign, place = find_cause(texts)
        assert (sign and sign.cause, texts[place]) == (cause, evidence)


def test_an_error_that_was_survived_is_not_blamed_but_one_that_led_to_another_is():
    assert find_cause([OOM, "trying a batch of 32", *TRACEBACK, "KeyError: 7"]) == (None, 5)
    assert find_cause([OOM, CHAIN, *TRACEBACK, "KeyError: 7"])[1] == 0
    assert find_cause(["WARNING: No module named 'apex'", "done"]) == (None, None)
    assert find_cause(TORCHRUN)[0].cause == "peer_lost"


def fail(api, host, *lines, exit_code=1, ending="exit", detail="", **keys):
    job = api.owner.submit(**keys)
    host.start(job)
    host.print(job, *lines)
    host.finish(job, exit_code=exit_code, ending=ending, detail=detail)
    return job


def failure_of(api, job):
    return api.viewer.read(f"/jobs/{job}/failure")["failure"]


def with_fix(api, job):
    """The fix must make a job that the server takes."""
    return api.owner.create("/jobs", **apply_change(api.owner.job(job)["spec"], failure_of(api, job)["change"]))


def test_out_of_gpu_memory_names_its_line_and_a_larger_gpu_if_there_is_one(api, host, add_host, clock):
    job = fail(api, host, "epoch 1", f"\x1b[31m{OOM}\x1b[0m", *TORCHRUN, gpus=2, resources={"gpu_models": ["H100"]})
    clock.advance(3600)
    archive_logs()
    failure = failure_of(api, job)
    assert (failure["cause"], failure["evidence"]) == ("gpu_memory", {"text": OOM, "seq": 2, "rank": 0})
    assert (failure["change"], "No GPU here has more" in failure["next_step"]) == ({}, True)

    larger = add_host("large")
    gpus = [{"uuid": f"GPU-{n}", "index": n, "model": "NVIDIA H200", "memory_mib": 143_771} for n in range(2)]
    larger.sync(inventory=larger.inventory | {"gpus": gpus})
    fixed = with_fix(api, job)["id"]
    larger.start(fixed)
    assert api.owner.job(fixed)["attempts"][0]["members"][0]["node"] == "large"


@pytest.mark.parametrize(("had", "gets"), [("8GB", 16 * 1024), ("400GB", 512 * 1024), ("512GB", None)])
def test_out_of_ram_asks_for_more_as_far_as_a_node_has_it(api, host, had, gets):
    job = fail(api, host, exit_code=137, ending="out_of_memory", resources={"memory": had})
    assert failure_of(api, job)["cause"] == "memory"
    assert with_fix(api, job)["resources"]["memory_mib"] == gets if gets else not failure_of(api, job)["change"]


@pytest.mark.parametrize(("most_h", "gets_h"), [(None, 10), (8, 8), (5, None)])
def test_a_time_limit_is_lengthened_as_far_as_the_queue_allows(api, host, most_h, gets_h):
    Queue.objects.update(max_time_limit_s=most_h and most_h * 3600)
    job = fail(api, host, exit_code=143, ending="time_limit", time_limit="5h")
    assert failure_of(api, job)["cause"] == "time_limit"
    assert with_fix(api, job)["time_limit_s"] == gets_h * 3600 if gets_h else not failure_of(api, job)["change"]


@pytest.mark.parametrize(
    ("ending", "code", "detail", "cause", "step"),
    [
        ("image_unavailable", None, "The image x/login:1 could not be pulled: manifest unknown.", "image", "and tag"),
        ("image_unavailable", None, "pull access denied", "image", "login"),
        ("image_unavailable", None, "dial tcp: i/o timeout", "image", "operator"),
        ("vanished", None, "The node gpu-1 fell silent.", "node_lost", "checkpoints"),
        ("disk_limit", 137, "It wrote 50 GiB.", "disk_limit", "volume"),
        ("start_failed", None, "The secret KEY is gone.", "start_failed", "secret"),
        ("exit", 127, "", "missing_command", "spelling"),
        ("exit", 139, "", "crash", "versions"),
        ("exit", 137, "", "killed", "resources.memory"),
        ("exit", 3, "", "program", "end of its log"),
    ],
)
def test_each_ending_has_its_next_step(api, host, ending, code, detail, cause, step):
    job = fail(api, host, "hello", exit_code=code, ending=ending, detail=detail, image="x/login:1", rerun=False)
    failure = failure_of(api, job)
    assert (failure["cause"], failure["evidence"]["seq"]) == (cause, None)
    assert step in failure["next_step"]
    assert (detail or str(code)) in failure["evidence"]["text"]


def test_a_silent_program_s_owner_is_not_sent_to_its_log(api, host):
    job = api.owner.submit()
    host.start(job)
    host.finish(job, exit_code=3)
    failure = failure_of(api, job)
    assert failure["explanation"] == "It exited with code 3, and left no line in the log."
    assert failure["next_step"].startswith("Check its command.")


def test_a_killed_program_is_not_blamed_on_an_error_that_it_survived(api, host):
    failure = failure_of(api, fail(api, host, "cp: x: No such file or directory", "epoch 1", exit_code=137))
    assert (failure["cause"], failure["evidence"]["seq"]) == ("killed", None)


def test_a_retried_job_explains_its_failed_attempt_until_it_succeeds(api, host):
    job = fail(api, host, "KeyError: 1", retries=1)
    host.start(job)
    host.print(job, "ValueError: of the second attempt, which goes on")
    assert (failure_of(api, job)["attempt"], failure_of(api, job)["evidence"]["text"]) == (1, "KeyError: 1")
    host.finish(job)
    assert failure_of(api, job) is None


def test_an_array_explains_its_first_failed_task_from_that_task_s_lines(api, host):
    job = api.owner.submit(array="1-3%1")
    for text, code in [("ERROR harmless", 0), ("No module named 'x'", 1), (OOM, 1)]:
        tick()
        host.start(job)
        host.print(job, text)
        host.finish(job, exit_code=code)
    assert [failure_of(api, job)[key] for key in ("task", "cause")] == [2, "missing_package"]


def test_a_failure_that_an_earlier_release_stored_is_explained_from_its_last_lines(api, host):
    job = fail(api, host, OOM)
    Member.objects.update(last_log_seq=None)
    assert failure_of(api, job)["evidence"] == {"text": OOM, "seq": None, "rank": 0}
