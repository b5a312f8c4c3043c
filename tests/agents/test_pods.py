"""What a pod is given, and what its status and its log mean. None of it needs a cluster."""

import random
from itertools import pairwise
from types import SimpleNamespace

import pytest

from agents.errors import CannotStart
from agents.logs.stamps import parse_time_ns
from agents.protocol import Checkpoint, Ending, Launch, RegistryLogin
from agents.runtimes.kubernetes import refusals
from agents.runtimes.kubernetes.endings import PodCourse, judge
from agents.runtimes.kubernetes.handle import PodHandle
from agents.runtimes.kubernetes.load import requests_of
from agents.runtimes.kubernetes.log_pieces import FALSE_NEWLINE, PIECE_BYTES, Place, pieces
from agents.runtimes.kubernetes.manifest import Site, check_launch, pod_manifest
from agents.runtimes.kubernetes.options import ClusterOptions
from agents.runtimes.kubernetes.roster import Roster
from agents.runtimes.kubernetes.secrets import launch_in, secret_data
from agents.runtimes.kubernetes.storage import PodStorage
from agents.runtimes.kubernetes.waiting import STUCK_FOR_S, holdup, stuck
from agents.runtimes.life import Stop

NOON = "2030-01-01T12:00:00Z"
NOW = parse_time_ns(NOON) / 1e9 + 60


def launch(**changes):
    limits = {"cpu_milli": 2_000, "memory_mib": 1_024, "max_processes": 9, "max_output_bytes": 9, "max_output_files": 9}
    given = {"job_id": 7, "attempt": 1, "rank": 0, "project": "vision", "uid": 5_000, "gid": 5_000, "image": "train:1"}
    given |= {"command": "train", "checkpoint": Checkpoint(path="c"), "time_left_s": 60, "grace_s": 30}
    return Launch(**given | limits | changes)


def manifest(options=None, **changes):
    site = Site("gpuyard-vision", "n1", "gpuyard", scratch_bytes=2**30)
    return pod_manifest(3, launch(**changes), site, PodStorage(), options or ClusterOptions())


def variables(container):
    return {entry["name"]: entry.get("value") for entry in container["env"]}


@pytest.mark.parametrize("program", [{}, {"command": None, "setup": "pip install x"}])
@pytest.mark.parametrize(("cpu_milli", "memory_mib"), [(2_000, 1_024), (10, 6)])
def test_a_pod_asks_for_exactly_what_was_claimed(program, cpu_milli, memory_mib):
    slots = ["east.n1:gpu:0", "east.n1:gpu:3", "east.n1:mig-1g.10gb:2"]
    asked = requests_of(manifest(gpus=slots, cpu_milli=cpu_milli, memory_mib=memory_mib, **program))
    claimed = {"cpu": f"{cpu_milli}m", "memory": f"{memory_mib}Mi", "nvidia.com/gpu": 2, "nvidia.com/mig-1g.10gb": 1}
    assert asked == requests_of({"spec": {"containers": [{"name": "one", "resources": {"requests": claimed}}]}})


def test_a_job_cannot_name_the_devices_that_it_sees():
    greedy = {"env": {"NVIDIA_VISIBLE_DEVICES": "all"}, "secrets": {"NVIDIA_VISIBLE_DEVICES": "all"}, "command": None}
    spec = manifest(**greedy)["spec"]
    containers = spec["containers"] + spec["initContainers"]
    assert {variables(container)["NVIDIA_VISIBLE_DEVICES"] for container in containers} == {"void"}
    assert "NVIDIA_VISIBLE_DEVICES" not in variables(manifest(gpus=["n1:gpu:0"], **greedy)["spec"]["containers"][-1])


def test_the_operators_choices_reach_the_pod():
    spec = manifest(ClusterOptions(runtime_class="nvidia", always_pull=True))["spec"]
    assert (spec["runtimeClassName"], spec["containers"][-1]["imagePullPolicy"]) == ("nvidia", "Always")
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["nvidia.com/gpu"]
    assert "runtimeClassName" not in manifest()["spec"]


@pytest.mark.parametrize("command", ["train", None])
def test_secrets_are_only_in_the_secret_from_which_a_later_agent_gets_the_launch(command):
    hidden = {"secrets": {"KEY": "sesame"}, "registry_login": RegistryLogin(username="u", password="sesame")}
    assert "sesame" not in str(manifest(command=command, **hidden))
    whole = launch(command=command, **hidden)
    assert launch_in({"data": secret_data(whole, as_variables=command is None)}) == whole


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"registries": ["registry.example.com"]}, "not from one of the pool's registries"),
        ({"image": "sha256:" + "a" * 64}, "not an image's name"),
        ({"simulate_s": 1}, "cannot run a simulated job"),
    ],
)
def test_what_no_pod_can_run_is_refused_with_its_cause(changes, words):
    with pytest.raises(CannotStart, match=words):
        check_launch(launch(**changes))


def test_a_launch_that_no_secret_can_hold_is_refused():
    with pytest.raises(CannotStart, match="Kubernetes holds 1,048,576"):
        secret_data(launch(secrets={"BIG": "x" * 2**20}), as_variables=False)


def pod(job=None, *, gate=None, deleted=None, **status):
    whole = manifest()
    states = {"containerStatuses": ("job", job), "initContainerStatuses": ("gate", gate)}
    whole["status"] = status | {key: [{"name": name, "state": it}] for key, (name, it) in states.items() if it}
    if deleted:
        whole["metadata"] |= {"deletionTimestamp": deleted, "deletionGracePeriodSeconds": 30}
    return whole


def ended(code, reason="Error", message=""):
    return {"terminated": {"exitCode": code, "reason": reason, "message": message, "finishedAt": NOON}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def failed(reason, message="", job=None):
    return pod(job, phase="Failed", reason=reason, message=message)


RAN = {"released": True}
STOPPING = RAN | {"stop": Stop(ending=Ending.STOPPED, at=NOW - 70)}
OVER_SCRATCH = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. "


@pytest.mark.parametrize(
    ("status", "course", "ending"),
    [
        (pod({"running": {}}), RAN, None),
        (pod({"running": {}}, deleted=NOON), RAN, None),  # It may still be saving, on its GPUs.
        (pod(ended(0)), RAN, "exit"),
        (pod(ended(0)), STOPPING, "exit"),  # It finished before the order reached it.
        (pod(ended(0, message="gpuyard:stopped\n")), STOPPING, "stopped"),
        (pod(ended(0, message="gpuyard:stopped\n")), RAN, "exit"),  # It wrote that itself.
        (pod(ended(0, message="gpuyard:stopped\n")), RAN | {"deadline": NOW - 9}, "time_limit"),
        (pod(ended(0, message="gpuyard:stopped\n")), RAN | {"pod_deadline": NOW - 9}, "time_limit"),
        (pod(ended(137, "OOMKilled")), RAN, "out_of_memory"),
        (pod(ended(137)), RAN, "exit"),
        (pod(ended(143), deleted="2030-01-01T12:00:30Z"), RAN, "vanished"),
        (pod(ended(1), deleted="2030-01-01T12:00:50Z"), RAN, "exit"),  # It had failed before it was deleted.
        (pod(ended(143), deleted="2030-01-01T12:00:30Z"), STOPPING, "stopped"),
        (pod(ended(255, "Unknown")), RAN, "vanished"),
        (pod(ended(128, "StartError")), {}, "start_failed"),
        (failed("Evicted", OVER_SCRATCH, ended(143)), RAN, "disk_limit"),
        (failed("Evicted", "The node was low on resource: ephemeral-storage.", ended(143)), RAN, "vanished"),
        (failed("UnexpectedAdmissionError"), RAN, "vanished"),  # A restarted kubelet admits running pods again.
        *((failed(reason), {}, "turned_away") for reason in ("OutOfcpu", "UnexpectedAdmissionError", "NodeAffinity")),
        (pod(deleted=NOON), {}, "turned_away"),
        (pod(waiting("ContainerCreating")), {}, None),
        (pod(waiting("ErrImagePull", "pull QPS exceeded")), {}, None),
        (pod(waiting("ImagePullBackOff")), RAN, "image_unavailable"),
        (pod(gate=waiting("ErrImagePull")), {}, "turned_away"),
        (pod(gate=ended(1), phase="Failed"), {}, "turned_away"),
    ],
)
def test_a_pods_status_gives_its_ending(status, course, ending):
    verdict = judge(status, launch(), PodCourse(**{"deadline": NOW + 600} | course), NOW)
    assert (verdict and verdict.ending) == ending


def test_an_images_own_command_that_saves_as_it_is_deleted_has_not_finished():
    status, course = pod(ended(0), deleted="2030-01-01T12:00:30Z"), PodCourse(deadline=NOW + 600, released=True)
    assert judge(status, launch(command=None), course, NOW).ending == "vanished"


@pytest.mark.parametrize("keeper", [ended(128, "StartError"), waiting("CreateContainerError")])
def test_a_keeper_that_does_not_start_turns_a_pod_away_only_if_no_setup_has_run(keeper):
    status, course = pod(waiting("PodInitializing")), PodCourse(deadline=NOW + 600, released=True)
    status["status"]["containerStatuses"].append({"name": "keeper", "state": keeper})
    assert judge(status, launch(command=None), course, NOW).ending == "turned_away"
    status["status"]["initContainerStatuses"] = [{"name": "setup", "state": ended(0)}]
    assert judge(status, launch(command=None, setup="train"), course, NOW).ending == "start_failed"


def test_no_pod_is_a_stray_until_the_members_of_its_node_have_been_looked_for(monkeypatch):
    pods, deleted = [manifest(job_id=number) for number in (1, 2)], []
    for number, each in enumerate(pods, 1):
        each["spec"]["nodeName"], each["metadata"]["uid"] = f"n{number}", str(number)

    def delete(route, options):
        deleted.append(options["preconditions"]["uid"])
        # Meanwhile the other node is taken over.
        roster.add(SimpleNamespace(handle=PodHandle(None, "gpuyard-vision", "job-2-member-3"), has_left=False))
        roster.serve("n2")

    watch = SimpleNamespace(subscribe=lambda _: None, all=lambda: pods, fresh=False)
    roster = Roster(SimpleNamespace(delete=delete), watch, "gpuyard")
    monkeypatch.setattr(roster, "_keep_sweeping", lambda: None)
    roster.sweep()
    assert deleted == []
    roster.serve("n1")
    roster.sweep()
    assert deleted == ["1"]


def test_a_pod_that_is_stuck_is_given_up_unless_it_is_pulling():
    def event(reason, path=""):
        return {"reason": reason, "message": "No such share.", "involvedObject": {"fieldPath": path}}

    found = holdup([event("FailedMount")])
    assert not stuck(found, is_taken_up=True, waited_s=STUCK_FOR_S - 1)
    assert stuck(found, is_taken_up=True, waited_s=STUCK_FOR_S + 1) == "Its volumes cannot be mounted: No such share."
    pulling = holdup([event("FailedMount"), event("Pulling", "spec.containers{job}")])
    assert pulling.pulling
    assert not stuck(pulling, is_taken_up=True, waited_s=86_400)


def test_a_node_rests_ever_longer_while_it_turns_pods_away(monkeypatch):
    now = [0]
    monkeypatch.setattr(refusals.clock, "now", lambda: now[0])
    node = refusals.Refusals()

    def rest_after_refusals():
        node.note("It is full.")
        began = now[0]
        while node.faults():
            node.note("This one was on its way.")
            now[0] += 1
        return now[0] - began

    assert [rest_after_refusals() for _ in range(8)] == [0, 30, 60, 120, 240, 480, 900, 900]
    node.clear()
    assert rest_after_refusals() == 0


def test_a_kubelets_times_are_read_in_any_zone():
    assert parse_time_ns("2030-01-01T14:00:00.25+02:00") == parse_time_ns(NOON) + 250_000_000


@pytest.mark.parametrize("text", ["2030-99-99T12:00:00Z", "9999-01-01T12:00:00Z", "2030-01-01T::::::::Z"])
def test_the_rest_of_a_line_that_only_looks_like_a_time_is_dropped_as_any_other(text):
    served = f"{text} from the job\n{NOON} next\n".encode()
    assert [(piece.end.time_ns, piece.data) for piece in pieces([served])] == [(parse_time_ns(NOON), b"next\n")]


@pytest.mark.parametrize("seed", range(30))
def test_readers_that_break_off_anywhere_give_each_byte_of_a_log_once(seed):
    dice = random.Random(seed)
    texts = [b"\n", b"same\n", b"same\n", b"50%\r" + FALSE_NEWLINE, b"x" * (PIECE_BYTES - 1) + FALSE_NEWLINE]
    texts += [b"y" * 40_000 + b"\n", f"{NOON} not a time\n".encode()]
    lines = [(number // 3 - dice.randrange(2) + 1, dice.choice(texts)) for number in range(40)] + [(20, b"unended")]
    served = b"".join(b"2030-01-01T12:00:00.%09dZ %s" % line for line in lines)

    copied, place = b"", Place()
    for length in (*sorted(dice.sample(range(len(served)), 5)), len(served)):
        cuts = sorted({0, length, *(dice.randrange(length + 1) for _ in range(200))})
        blocks = [b"the rest of an earlier line\n", *(served[a:b] for a, b in pairwise(cuts))]
        for piece in pieces(blocks):
            assert len(piece.data) <= PIECE_BYTES
            if data := piece.after(place):
                copied, place = copied + data.removesuffix(FALSE_NEWLINE), piece.end
    assert copied == b"".join(text.removesuffix(FALSE_NEWLINE) for _, text in lines)
