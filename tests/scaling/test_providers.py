"""What a provider is given, what it may not do, and the examples."""

import importlib.util
import shutil
import threading

import psutil
import pytest

from projects.webhooks.models import Destination
from scheduler.scaling.models import Machine, NodePool
from scheduler.scaling.providers import Ask, ProviderFailed, provider_of
from tests.scaling.cloud import TERMS
from tests.support.stack import ROOT, wait_until

EXAMPLES = ROOT / "examples/providers"
TOKEN = "gye_not-to-be-shown"


@pytest.fixture
def folder(settings, tmp_path):
    settings.GPUYARD_PROVIDER_DIR = str(tmp_path)
    return tmp_path


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def call(program, action="add", node="burst-7", size=3):
    ask = Ask(f"{action}-1", action, "burst", "cloud", node, size, "https://yard.test", "sha256:ab", TOKEN)
    provider_of(NodePool(program=program))(ask)


def test_a_program_gets_the_request_and_nothing_of_the_server_s(folder, monkeypatch):
    monkeypatch.setenv("GPUYARD_SECRET_KEY", "the server's")
    script(folder / "p", 'env >seen; echo "ARGUMENTS=$*" >>seen')
    call("p", node="$(touch made); x")
    seen = dict(line.split("=", 1) for line in (folder / "seen").read_text().splitlines())
    assert {name for name in seen if not name.startswith("GPUYARD_")} <= {
        *("PATH", "HOME", "LANG", "ARGUMENTS", "PWD", "SHLVL", "_"),
    }
    assert {name.removeprefix("GPUYARD_"): value for name, value in seen.items() if name.startswith("GPUYARD_")} == {
        "REQUEST_ID": "add-1",
        "ACTION": "add",
        "POOL": "burst",
        "CLUSTER": "cloud",
        "NODE": "$(touch made); x",
        "POOL_SIZE": "3",
        "SERVER": "https://yard.test",
        "CA_FINGERPRINT": "sha256:ab",
        "ENROLMENT_TOKEN": TOKEN,
    }
    assert (seen["ARGUMENTS"], (folder / "made").exists()) == ("add", False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('printf "no \\033\\0\\377\\n$GPUYARD_ENROLMENT_TOKEN"; exit 2', "exited with 2. It said: no \ufffd [token]"),
        ("kill -9 $$", "died of signal 9."),
        ("exec yes", "printed over 1 MiB, and was killed. It said: y y"),
    ],
    ids=["exit", "signal", "flood"],
)
def test_a_failure_names_its_cause(folder, text, cause):
    script(folder / "p", text)
    with pytest.raises(ProviderFailed) as failure:
        call("p")
    assert cause in failure.value.cause
    assert len(failure.value.cause) < 800


@pytest.mark.parametrize("start", ["", "exec >&- 2>&-;"], ids=["open", "closed"])
def test_a_program_that_hangs_is_killed_with_its_children(folder, settings, start):
    settings.GPUYARD_PROVIDER_TIMEOUT_S = 1
    script(folder / "p", f"{start} sleep 600 & wait")
    with pytest.raises(ProviderFailed, match="was killed after 1 s"):
        call("p")
    wait_until(lambda: not [it for it in psutil.process_iter(["cwd"]) if it.info["cwd"] == str(folder)], "its end")


def test_what_a_program_leaves_running_is_not_waited_for(folder):
    script(folder / "p", "sleep 600 & echo $! >pid")
    call("p")
    left = psutil.Process(int((folder / "pid").read_text()))
    assert left.status() != psutil.STATUS_ZOMBIE
    left.kill()


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"program": "/bin/true"}, "no path or arguments"),
        ({"program": "../recorder"}, "no path or arguments"),
        ({"program": "recorder add"}, "no path or arguments"),
        ({"program": "recoder"}, "Did you mean 'recorder'?"),
        ({"program": "plain"}, "no executable file"),
        ({"program": "open"}, "Other users can write"),
        ({"url": "http://127.0.0.1:9/"}, "Webhooks may not go to"),
        ({"url": "nowhere"}, "Give a whole address"),
        ({"mode": "automatic"}, "needs a program or a webhook"),
        ({"min_nodes": 5}, "above the maximum"),
        ({"max_nodes": 10**12}, "less than or equal to 1000"),
        ({"gpu_model": ""}, "Name the model"),
        ({"cluster": "defualt"}, "Did you mean 'default'?"),
        ({"joining": "power"}, "Name the hosts"),
        ({"joining": "power", "hosts": ["gpu-2"]}, "Did you mean 'gpu-1'?"),
        ({"storages": ["nas"]}, "There is no storage"),
        ({"hourly_cost": "0", "monthly_cap": "5"}, "A cap needs"),
    ],
    ids=str,
)
def test_a_wrong_pool_is_refused(api, cloud, host, changes, fault):
    (cloud.folder / "plain").write_text("")
    script(cloud.folder / "open", "")
    (cloud.folder / "open").chmod(0o757)
    refused = api.operator.post("/node-pools", TERMS | {"name": "burst"} | changes)
    assert (refused.status_code, fault in refused.json()["detail"]) == (400, True), refused.json()
    assert not NodePool.objects.exists()


def test_operators_see_a_failure_of_the_server_s_own(cloud):
    cloud.pool(min_nodes=1)
    cloud.fail("add", "no capacity")
    cloud.round()
    Machine.objects.update(ciphertext="under a key that has gone")
    cloud.round(60)
    [problem] = cloud.state()["problems"]
    assert "KeyMissing" in problem["cause"]
    assert "GPUYARD_ENCRYPTION_KEYS" in problem["fix"]
    assert len(cloud.asked("add")) == 1


def test_with_no_folder_no_program_runs(api, cloud, settings):
    cloud.pool()
    settings.GPUYARD_PROVIDER_DIR = ""
    api.owner.submit(gpus=8)
    for wait_s in (1, 15, 30):
        cloud.round(wait_s)
    state = cloud.state()
    assert state["problems"][0]["fix"].startswith("Set GPUYARD_PROVIDER_DIR")
    assert (cloud.asked("add"), state["nodes_coming"], state["nodes_going"]) == ([], 0, 0)


def test_the_example_receiver_takes_only_signed_requests(api, cloud):
    spec = importlib.util.spec_from_file_location("receiver", EXAMPLES / "receiver.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    allowed = Destination.objects.create(host="127.0.0.1", port=9, plain_http=True)
    secret = cloud.pool(url="http://127.0.0.1:9/")["secret"]
    with example.receiver(cloud.folder / "recorder", secret, 0) as server:
        Destination.objects.update(port=server.server_port)
        api.operator.change("/node-pools/burst", url=f"http://127.0.0.1:{server.server_port}/hidden")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            api.owner.submit(gpus=8)
            cloud.round()
            cloud.round(1, host := cloud.boot())
            assert (cloud.state()["nodes_up"], "secret" in cloud.state()) == (1, False)

            assert api.operator.post("/node-pools/burst/secret").json()["secret"] != secret
            api.owner.submit(gpus=8)
            cloud.round(1, host)
            assert cloud.state()["problems"][0]["fix"].startswith("Give the receiver the pool's secret.")
            allowed.delete()
            cloud.round(15, host)
            assert cloud.state()["problems"][0]["fix"].startswith("Webhooks may not go to")
            assert len(cloud.asked("add")) == 1
            assert "hidden" not in api.operator.get("/audit").text
        finally:
            server.shutdown()


@pytest.fixture
def example(folder):
    """Runs an example with a stand-in for its tool, which prints `answer`. Gives the tool's command lines."""

    def run(name, tool, action, answer="", **request):
        shutil.copy(EXAMPLES / name, folder)
        (folder / f"{name}.env").write_text(f"PATH={folder}:$PATH; BMC_USER=yard")
        script(folder / tool, f'echo "$*" >>calls; cat >input; echo "{answer}"')
        (folder / "calls").write_text("")
        call(name, action, **request)
        return (folder / "calls").read_text().splitlines()

    return run


def test_the_ec2_example(example, folder):
    (started,) = example("ec2", "aws", "add")
    assert "--client-token add-1" in started
    assert "Value=burst-7" in started
    assert TOKEN not in started
    assert f"'{TOKEN}'" in (boot := (folder / "input").read_text())
    assert "enrol --server 'https://yard.test' --name 'burst-7' --ca-fingerprint sha256:ab" in boot
    assert example("ec2", "aws", "remove", "i-1")[1:] == ["ec2 terminate-instances --instance-ids i-1"]
    assert example("ec2", "aws", "remove")[1:] == []


@pytest.mark.parametrize(
    ("action", "state", "then"),
    [("add", "off", ["on"]), ("add", "on", []), ("remove", "on", ["soft"]), ("remove", "off", [])],
)
def test_the_ipmi_example(example, action, state, then):
    calls = example("ipmi", "ipmitool", action, f"Chassis Power is {state}")
    assert calls == [f"-I lanplus -H burst-7-bmc -U yard -E chassis power {word}" for word in ("status", *then)]


def test_the_machine_deployment_example(example):
    scaled = "scale machinedeployments.cluster.x-k8s.io/burst --replicas 3"
    assert example("machine-deployment", "kubectl", "add", node="") == [scaled]
    _, marked, last = example("machine-deployment", "kubectl", "remove", "m-2")
    assert (marked.split()[2:], last) == (
        ["machines.cluster.x-k8s.io/m-2", "cluster.x-k8s.io/delete-machine=yes"],
        scaled,
    )
    assert example("machine-deployment", "kubectl", "remove")[1:] == [scaled]
