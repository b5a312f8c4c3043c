"""A small server that speaks the agent protocol, and a real agent process to go with it."""

import io
import itertools
import json
import os
import socket
import subprocess
import sys
import tarfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from agents import protocol
from agents.files.memory import release_memory
from agents.files.workspace import Workspace
from agents.protocol import Action, Launch, LogBatch, Phase, SyncRequest
from agents.state import save_credentials

UID = 20_001
_ids = itertools.count(1)


def until(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition did not come true in time."
        time.sleep(0.02)
    return result


def archive(files):
    """A gzipped tar archive of {name: text}."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text.encode()), 0o755 if text.startswith("#!") else 0o644
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Job:
    """One member, as the server sees it."""

    def __init__(self, node, launch, action, upload):
        self.id, self.node, self.launch, self.action, self.upload = launch.job_id, node, launch, action, upload
        self.report = None
        self.time_left_s = None
        self.reports = []
        self.started = False
        self.disowned = False
        self.lines, self.unfinished, self.outputs = [], [], {}
        self.max_lines = 10**9
        self.mark = ""

    @property
    def phase(self):
        return self.report and self.report.phase

    def texts(self, stream=None):
        return [line.text for line in self.lines if stream in (None, line.stream)]

    def printed(self, text):
        until(lambda: text in self.texts() or self.phase is Phase.EXITED)
        assert text in self.texts(), (self.report, self.texts())
        return self

    def ended(self):
        until(lambda: self.phase is Phase.EXITED)
        return self.report


class SmallServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.jobs = {}
        self.sequences, self.inventories, self.listed = defaultdict(int), {}, {}
        self.sync_every_s = 0.1
        self.down = False
        self.failed_requests = 0
        self.lose_log_replies = 0
        self.image = "none"
        self.node, self.cpu_milli = "node", 1_000  # unless a job says otherwise
        self.cluster_report = None
        self.network = None
        self.enrolment_tokens = {"one-time"}
        self.broker = socket.create_server(("127.0.0.1", 0))  # a Redis that never answers
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        self.broker.close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # Tests kill agents in the middle of requests.
            super().handle_error(request, client_address)

    def credentials(self, name="node", **changes):
        broker_url = f"redis://127.0.0.1:{self.broker.getsockname()[1]}/0"
        fields = {"server": self.url, "token": "t", "broker_url": broker_url, "key_prefix": "p:", "queue": "q"}
        return protocol.Credentials(name=name, **(fields | changes))

    def submit(self, command=None, *, node=None, action=Action.RUN, files=None, **changes):
        job_id = next(_ids)
        fields = {"job_id": job_id, "attempt": 1, "rank": 0, "project": "vision", "uid": UID, "gid": UID}
        fields |= {"image": self.image, "command": command, "checkpoint": {"path": f"vision/{job_id}"}}
        fields |= {
            "cpu_milli": self.cpu_milli,
            "memory_mib": 256,
            "max_processes": 128,
            "time_left_s": 300,
            "grace_s": 60,
        }
        fields |= {"max_output_bytes": 10**6, "max_output_files": 100, "has_upload": files is not None}
        fields |= {"sealing_key": os.urandom(32).hex()}
        job = Job(node or self.node, Launch(**(fields | changes)), action, archive(files or {}))
        with self.lock:
            self.jobs[job.id] = job
        return job

    def answer(self, path, query, body):
        match path.removeprefix(protocol.URL_PREFIX).split("/")[1:]:
            case ["enrol"]:
                request = protocol.EnrolRequest.model_validate_json(body)
                if request.token not in self.enrolment_tokens:
                    return 401, {"code": "unauthenticated", "detail": "The token is wrong, used or expired."}
                self.enrolment_tokens.remove(request.token)
                return 200, self.credentials(request.name)
            case ["sync"] if body == b"{}":  # An agent checks its token.
                return 400, {"code": "invalid"}
            case ["sync"]:
                return self._sync(SyncRequest.model_validate_json(body))
            case ["cluster"]:
                self.cluster_report = protocol.ClusterReport.model_validate_json(body)
                return 200, protocol.ClusterReply()
            case ["fences"]:
                projects = protocol.FencesRequest.model_validate_json(body).projects
                network = protocol.NetworkRules(policies=dict.fromkeys(projects))
                return 200, protocol.FencesReply(ceilings=dict.fromkeys(projects, protocol.Ceiling()), network=network)
            case ["surveys"]:
                return 200, protocol.SurveyOrders()
            case ["members", number, _] if self.jobs[int(number)].disowned or self.jobs[int(number)].phase == "exited":
                return 404, {"code": "not_found"}
            case ["members", number, "logs"]:
                assert len(body) <= protocol.MAX_MESSAGE_BYTES
                return self._store_log(self.jobs[int(number)], LogBatch.model_validate_json(body))
            case ["members", number, "key"]:
                return 200, protocol.SealingKey(key=self.jobs[int(number)].launch.sealing_key)
            case ["members", number, "upload"]:
                return 200, self.jobs[int(number)].upload
            case ["members", number, "outputs"]:
                if query["path"] == ["refused"]:
                    return 400, {"code": "invalid", "detail": "That path cannot be stored."}
                self.jobs[int(number)].outputs[query["path"][0]] = body
                return 204, b""

    def _sync(self, request):
        node = request.node
        if request.sequence <= self.sequences[node]:
            return 409, {"code": "stale_sync", "sequence": self.sequences[node]}
        if request.inventory:
            self.inventories[node] = request.inventory
        elif node not in self.inventories:
            return 409, {"code": "inventory_needed"}
        self.sequences[node] = request.sequence
        self.listed[node] = listed = {report.id: report for report in request.members}
        orders = []
        for job in self.jobs.values():
            if job.node == node and job.phase is not Phase.EXITED:
                job.report = listed.get(job.id, job.report)
                job.reports.append(job.report)
                job.started |= job.phase is Phase.RUNNING
                if job.phase is not Phase.EXITED and not job.disowned and (job.id in listed or not job.started):
                    launch = None if job.id in listed else job.launch
                    orders.append(
                        protocol.Order(id=job.id, action=job.action, launch=launch, time_left_s=job.time_left_s)
                    )
        network = self.network if self.network and self.network.id != request.network_id else None
        return 200, protocol.SyncReply(orders=orders, network=network, sync_every_s=self.sync_every_s)

    def _store_log(self, job, batch):
        if batch.offset <= len(job.lines):
            if batch.offset + len(batch.lines) > len(job.lines):
                job.mark = batch.mark
            job.lines += batch.lines[len(job.lines) - batch.offset :]
            del job.lines[job.max_lines :]
            job.unfinished = [line.text for line in batch.unfinished]
        if self.lose_log_replies:
            self.lose_log_replies -= 1
            return 502, b"Bad gateway"
        stored, mark = len(job.lines), "" if batch.lines else job.mark
        return 200, protocol.LogReceipt(stored=stored, capped=stored >= job.max_lines, mark=mark)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        length = int(self.headers.get("Content-Length", 0))
        body, url = self.rfile.read(length), urlsplit(self.path)
        if self.server.down or len(body) < length:
            self.server.failed_requests += 1
            self.close_connection = True
            return
        with self.server.lock:
            status, reply = self.server.answer(url.path, parse_qs(url.query), body)
        if not isinstance(reply, bytes):
            reply = (json.dumps(reply) if isinstance(reply, dict) else reply.model_dump_json()).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass


class Agent:
    """`gpuyard-agent` as a process that a test can kill and start again."""

    code_when_discarded = 137

    def __init__(self, state, credentials, *arguments, environment=None):
        self.state = state
        self.environment = os.environ | (environment or {})
        self.command = [sys.executable, "-m", "agents", *arguments, "--state", state]
        self.process = None
        state.mkdir(exist_ok=True)
        if credentials:
            save_credentials(state, credentials)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        for orders in self.state.glob("members/*/control/orders"):
            with suppress(OSError), open(os.open(orders, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as fifo:
                fifo.write(b"K")
        for folder in self.state.glob("members/*"):
            release_memory(Workspace(folder))
        print(self.output())

    def start(self):
        with (self.state / "output").open("ab") as output:
            self.process = subprocess.Popen(self.command, env=self.environment, stdout=output, stderr=output)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def output(self):
        return (self.state / "output").read_text()

    def folder(self, job):
        return self.state / "members" / str(job.id)

    def touch(self, job, name):
        """Makes a file in the job's working folder."""
        (self.folder(job) / "work" / name).touch()

    def has(self, job, name):
        return (self.folder(job) / "work" / name).exists()

    def wait_for_end(self, job):
        """Until the runtime would tell an agent that the program has ended. A host's does so at once."""

    def has_seen_success(self, job):
        return '"exit_code":0' in (self.folder(job) / "member.json").read_text()

    def log_segments(self, job):
        return list((self.folder(job) / "log").glob("[0-9]*"))

    def leavings(self, job):
        """What it still keeps of the job."""
        folders = [self.folder(job), *self.state.glob("trash/*")]
        return [folder for folder in folders if folder.exists()]
