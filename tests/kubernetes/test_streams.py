"""Commands, ports and files in a bare pod, with no agent around them."""

import hashlib
import io
import os
import shlex
import socket
import subprocess
import tarfile
import threading

import pytest

from agents.errors import CannotStart
from agents.files.outputs import record_working_folder, send_outputs
from agents.files.upload import unpack
from agents.files.workspace import Workspace
from agents.protocol import Launch
from agents.runtimes.kubernetes import carrier
from agents.runtimes.kubernetes.api import Api
from agents.runtimes.kubernetes.leavings import emptying
from agents.runtimes.kubernetes.pod_files import PodFiles
from agents.runtimes.kubernetes.ports import PodPorts
from agents.runtimes.kubernetes.problems import Problems
from agents.runtimes.kubernetes.storage import ClusterStorage
from agents.runtimes.kubernetes.streams import CommandFailed, PodLine, StreamError
from tests.agents.rig import UID, archive
from tests.support.kubernetes.images import BUSYBOX
from tests.support.stack import PATIENCE_S, wait_until

FOLDERS = ("work", "outputs", "home", "control", "checkpoint")
DATA = os.urandom(3_000_000)


class Pod:
    def __init__(self, kubernetes):
        self.api = Api(str(kubernetes.kubeconfig))
        self.line = PodLine(self.api, "default", "streams")

    def sh(self, script, stdin=None):
        return self.line.run("helper", ["sh", "-c", script], stdin, PATIENCE_S)


class Portal:
    """The server's part in a job's files."""

    def __init__(self, upload=b""):
        self.upload, self.outputs = upload, {}

    def fetch_upload(self, member_id, into):
        into.write(self.upload)

    def send_output(self, member_id, path, file, size):
        path.encode()
        self.outputs[path] = file.read()
        assert len(self.outputs[path]) == size


def launch_of(**changes):
    fields = {"job_id": 1, "attempt": 1, "rank": 0, "project": "vision", "uid": UID, "gid": UID, "image": BUSYBOX}
    fields |= {"checkpoint": {"path": "checkpoints/vision/1-0"}, "cpu_milli": 100, "memory_mib": 64}
    fields |= {"max_processes": 64, "time_left_s": 60, "grace_s": 1, "max_output_bytes": 10**6, "max_output_files": 12}
    return Launch(**fields | changes)


@pytest.fixture(scope="module")
def bare_pod(kubernetes):
    container = {"name": "helper", "image": BUSYBOX, "command": ["sh", "-c", "while sleep 1; do :; done"]}
    container["volumeMounts"] = [{"name": name, "mountPath": f"/gpuyard/{name}"} for name in FOLDERS]
    spec = {"nodeName": "node-2", "containers": [container], "terminationGracePeriodSeconds": 0}
    spec |= {"volumes": [{"name": name, "emptyDir": {}} for name in FOLDERS], "securityContext": {"runAsUser": UID}}
    path = "/api/v1/namespaces/default/pods"
    kubernetes.api("POST", path, {"metadata": {"name": "streams"}, "spec": spec})
    wait_until(lambda: kubernetes.api("GET", f"{path}/streams")["status"]["phase"] == "Running", "the pod")
    yield Pod(kubernetes)
    kubernetes.api("DELETE", f"{path}/streams")


@pytest.fixture
def pod(bare_pod):
    bare_pod.sh(" && ".join(emptying(f"/gpuyard/{name}") for name in FOLDERS))
    return bare_pod


@pytest.fixture
def files(pod, tmp_path):
    """Each call stands for an agent that has just started."""

    def files(portal, **changes):
        stores = ClusterStorage(pod.api, Problems(), tmp_path)
        return PodFiles(pod.line, "helper", 1, launch_of(**changes), portal, stores)

    return files


def test_a_command_takes_and_gives_any_bytes_at_once_and_sees_its_input_end(pod):
    assert pod.sh("cat; echo the end", DATA) == DATA + b"the end\n"
    pod.sh("exec cat >/gpuyard/work/copy", DATA)
    assert pod.sh("cat /gpuyard/work/copy") == DATA


def test_a_command_that_leaves_its_input_unread_still_tells_how_it_ended(pod):
    # The pause lets the input fill every buffer on the way.
    assert pod.sh("sleep 1; echo enough", DATA) == b"enough\n"
    with pytest.raises(CommandFailed, match=r"^no room$") as failure:
        pod.sh("sleep 1; echo no room >&2; exit 3", DATA)
    assert failure.value.code == 3


def test_a_reader_that_waits_holds_the_command_back_and_loses_nothing(pod):
    size = 2**27  # Far more than all the buffers on the way.
    script = f"head -c {size} /dev/zero; touch /gpuyard/home/done"
    with pod.line.open("helper", ["sh", "-c", script], stdin=False) as command:
        count = len(command.read_output())
        assert pod.sh("sleep 1; ls /gpuyard/home") == b""
        count += sum(map(len, iter(command.read_output, b"")))
        assert (count, command.exit_code()) == (size, 0)
    assert pod.sh("ls /gpuyard/home") == b"done\n"


def test_what_cannot_be_reached_says_why(pod):
    with pytest.raises(StreamError, match='pods "absent" not found') as refusal:
        PodLine(pod.api, "default", "absent").run("helper", ["true"])
    assert refusal.value.status == 404
    with pytest.raises(StreamError, match=r"could not run the command: .*no-such-program"):
        pod.line.run("helper", ["no-such-program"])
    with pytest.raises(StreamError, match="no answer within 1 s"):
        pod.line.run("helper", ["sleep", "600"], timeout_s=1)


def test_a_missing_right_to_exec_is_told_as_any_other(pod, kubernetes):
    api, lacking = Api(str(kubernetes.kubeconfig_of("default", "default"))), []
    api.on_refusal = lambda right, user: lacking.append((right.resource, right.namespace))
    with pytest.raises(StreamError, match="forbidden"):
        PodLine(api, "default", "streams").run("helper", ["true"])
    assert lacking == [("pods/exec", "default")]


def test_a_port_is_refused_until_it_listens_and_after_it_has_closed(pod):
    ports = PodPorts(pod.line, "helper")

    def is_refused():
        try:
            with ports.connect(8_000, PATIENCE_S) as connection:
                connection.recv(1)
        except ConnectionRefusedError:
            return True

    assert is_refused()
    pod.sh("cd /gpuyard/work; cat >data; httpd -p 127.0.0.1:8000 </dev/null >/dev/null 2>&1", DATA)
    with ports.connect(8_000, PATIENCE_S) as connection, connection.makefile("rb") as reply:
        connection.sendall(b"GET /data HTTP/1.0\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        assert reply.read().partition(b"\r\n\r\n")[2] == DATA
    pod.sh("killall httpd; while netstat -ltn | grep -q :8000; do sleep 0.1; done")
    wait_until(is_refused, "the port to be refused")


def odd_upload():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name in ("run.sh", "kept", "edited", "a b/it's\nhere", f"{'deep/' * 40}ü", "-rf"):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = 4, 0o4777 if name == "run.sh" else 0o400, 10**9
            tar.addfile(entry, io.BytesIO(b"text"))
        for name, kind in (("link", tarfile.SYMTYPE), ("pipe", tarfile.FIFOTYPE)):
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, "/etc/passwd"
            tar.addfile(entry)
    return packed.getvalue()


CHANGES = r"""
cd work; printf TEXT >edited; chmod 600 kept; echo new >"a b/new|1"; echo '$(id)' >'$(id) "'\'
mkdir .git __pycache__ env closed; touch .git/x __pycache__/x env/pyvenv.cfg .hidden; ln -s /etc/passwd leak
echo shut >closed/file; chmod 0 closed/file closed; cd ..
"""
OUTPUTS = r"""
cd outputs; mkdir -p z .dot; echo mine >edited; : >empty; head -c 999999 /dev/zero >large; mkfifo pipe
ln -s /etc/passwd link; ln -s /etc folder; printf '//\n' >"$(printf 'two\nlines')"; touch "$(printf 'bad\377')"
echo dot >.dot/x; for n in $(seq 10 39); do echo $n >z/$n; done; cd ..
"""


@pytest.mark.parametrize(
    ("script", "keep_changes", "witness"),
    [(CHANGES, False, "closed/file"), (CHANGES + OUTPUTS, False, "two\nlines"), (CHANGES + OUTPUTS, True, ".hidden")],
    ids=["changes", "outputs", "both"],
)
def test_the_same_files_go_in_and_come_out_as_on_a_host(pod, files, tmp_path, script, keep_changes, witness):
    (host := Workspace(tmp_path / "host")).create()
    host.make_job_folders()
    unpack(io.BytesIO(odd_upload()), host.work)
    record_working_folder(host)
    look = "cd work; find . -type f -exec stat -c '%a %s %Y %n' {} + | sort; find . -type l -o -type p; cd ..;"

    portal, settings = Portal(odd_upload()), {"has_upload": True, "keep_changes": keep_changes}
    pod.sh("mkdir /gpuyard/work/left-by-an-earlier-try; touch /gpuyard/work/kept")
    files(portal, **settings).fill(lambda _: None)
    seen = pod.sh(f"cd /gpuyard; {look} {script}")
    on_host = subprocess.run(["busybox", "sh", "-c", look + script], cwd=host.root, capture_output=True, check=True)
    assert seen == on_host.stdout
    assert b"755 4 1000000000 ./run.sh" in seen

    expected, never = Portal(), threading.Event()
    notes = send_outputs(expected, 1, launch_of(**settings), host, never)
    assert files(portal, **settings).collect(never) == notes
    assert portal.outputs == expected.outputs
    assert witness in portal.outputs


def test_an_upload_that_leads_outside_is_refused_as_on_a_host(files):
    with pytest.raises(CannotStart, match="leads outside it"):
        files(Portal(archive({"../home/x": "x"})), has_upload=True).fill(lambda _: None)


def test_the_authority_is_in_the_jobs_home(pod, files):
    files(Portal(), authority="-----BEGIN\n'100%'\n").fill(lambda _: None)
    assert pod.sh("cat /gpuyard/home/.gpuyard-ca.pem") == b"-----BEGIN\n'100%'\n"


def test_a_line_that_breaks_during_an_output_is_no_fault_of_the_file(pod, files):
    class Cutting(Portal):
        def send_output(self, member_id, path, file, size):
            file._leavings._shell.close()
            super().send_output(member_id, path, file, size)

    pod.sh("cat >/gpuyard/outputs/model", DATA)
    with pytest.raises(StreamError):
        files(Cutting(), max_output_bytes=10**7).collect(threading.Event())
    assert files(portal := Portal(), max_output_bytes=10**7).collect(threading.Event()) == []
    assert portal.outputs == {"model": DATA}


def test_without_a_storage_the_agent_carries_a_small_checkpoint_and_says_what_it_cannot(pod, files, monkeypatch):
    never, folder = threading.Event(), "/gpuyard/checkpoint"
    (note,) = files(Portal(), attempt=2).fill(lambda _: None)
    assert "holds no checkpoint" in note
    name = shlex.quote(f"{folder}/step 1/weights")
    pod.sh(f"mkdir '{folder}/step 1'; cat >{name}; ln -s 'step 1' {folder}/last", DATA)
    assert files(Portal(), attempt=2).collect(never) == []

    monkeypatch.setattr(carrier, "MAX_BYTES", 2**22)
    pod.sh(f"head -c 5000000 /dev/zero >{name}; touch {folder}/later")
    (note,) = files(Portal(), attempt=3).collect(never)
    assert "larger than the 4 MiB" in note

    assert files(Portal(), attempt=4).fill(lambda _: None) == []
    found = pod.sh(f"cd {folder}; ls; sha256sum <last/weights").decode()
    assert found == f"last\nstep 1\n{hashlib.sha256(DATA).hexdigest()}  -\n"
    assert "holds no checkpoint" in files(Portal(), attempt=4, rank=1).fill(lambda _: None)[0]
