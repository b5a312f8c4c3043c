"""Puts a cluster's agent together, and runs it until a signal ends it, it is revoked, or another takes its place."""

import logging
import signal
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from agents import clock
from agents.files.workspace import remove_tree
from agents.loop import SyncLoop
from agents.protocol import ClusterReport, Credentials
from agents.runtimes.kubernetes import inventory, load
from agents.runtimes.kubernetes.api import Api, ApiError
from agents.runtimes.kubernetes.cache import Cache
from agents.runtimes.kubernetes.cluster import Cluster
from agents.runtimes.kubernetes.door import SharedDoor
from agents.runtimes.kubernetes.enrolment import Foreign, Joining, Safe, find_credentials, home_file, home_of
from agents.runtimes.kubernetes.fences import Fences
from agents.runtimes.kubernetes.lease import NAME, Lease, holder_of
from agents.runtimes.kubernetes.nodes import Nodes
from agents.runtimes.kubernetes.options import ClusterOptions
from agents.runtimes.kubernetes.output import LOG_FOLDER
from agents.runtimes.kubernetes.problems import Problems
from agents.runtimes.kubernetes.rights import Rights
from agents.runtimes.kubernetes.roster import Roster
from agents.runtimes.kubernetes.storage import ClusterStorage
from agents.runtimes.kubernetes.telemetry import Reader
from agents.server import Server, ServerError
from agents.signals import keep_ignoring_to_ourselves
from agents.state import write_private
from agents.worker import consume_forever

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.25
CHECK_EVERY_S = 5
PATIENCE_S = 3  # A connection that comes back sooner was no problem.


def run_cluster(state: Path, joining: Joining, options: ClusterOptions) -> bool:
    """Returns False if it was revoked, or another process has taken over."""
    keep_ignoring_to_ourselves()
    api, problems = Api(options.kubeconfig, options.context), Problems()
    storage = ClusterStorage(api, problems, state, options.storage)  # A wrong option should not cost the token.
    safe = Safe(api, options.namespace)
    credentials = find_credentials(joining, state, safe)
    api.home = home_of(state, credentials)
    cluster = Cluster(
        api=api,
        pods=Cache(api, "/api/v1/pods", partial(load.trimmed, owner=options.namespace)),
        nodes=Cache(api, "/api/v1/nodes", inventory.trimmed),
        problems=problems,
        options=options,
        server=Server.of(credentials),
        state=state,
        name=credentials.name,
    )
    cluster.storage, cluster.fences = storage, Fences(cluster)
    remove_tree(state / LOG_FOLDER)  # Each log goes on from where the server has it.
    cluster.roster = Roster(api, cluster.pods, cluster.owner)
    return ClusterAgent(cluster, credentials, safe).run()


class ClusterAgent:
    def __init__(self, cluster: Cluster, credentials: Credentials, safe: Safe) -> None:
        self._cluster = cluster
        self._credentials = credentials
        self._safe = safe
        self._lease = Lease(cluster.api, cluster.options.namespace, holder_of(cluster.state))
        self._rights = Rights(cluster.api, cluster.problems, cluster.options.namespace)
        self._loop = SyncLoop()
        self._news = cluster.problems.changed
        self._nodes = Nodes(cluster, self._lease, self._loop, self._news.set)
        self._door = SharedDoor(cluster, self._nodes.by_member)
        self._version = ""
        self._setup_error: ApiError | None = None
        self._well_at = clock.now()
        self._acting = False
        self._revoked = False
        self._reader = Reader(cluster, self._nodes.machines, self._loop.wake)
        cluster.totals = self._reader.totals
        cluster.api.may_write = lambda: self._lease.held

    def run(self) -> bool:
        ended = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: ended.set())
        log.info("%s works for %s, with the kubernetes runtime.", self._cluster.name, self._credentials.server)
        self._cluster.nodes.start()
        self._cluster.pods.start()
        for work in (self._check_forever, self._report_forever):
            threading.Thread(target=work, name=work.__name__.strip("_"), daemon=True).start()
        was_in_touch = False
        while not ended.wait(LOOK_EVERY_S) and not (self._lease.lost or self._revoked):
            self._tell_of_connection()
            if was_in_touch != (was_in_touch := self._in_touch()):
                if not self._acting:
                    self._begin_acting()
                self._news.set()
                self._nodes.wake_all()
        self._loop.stop()
        if self._lease.lost:
            log.error("%s has taken over the cluster, so this agent is stopping.", self._lease.rival)
            return False
        self._lease.release()
        if self._revoked:
            log.error("The server has revoked this agent. To go on, start it with a new --token for the same cluster.")
            return False
        log.info("The agent is stopping. Its jobs keep running.")
        return True

    def _in_touch(self) -> bool:
        return self._lease.held and self._cluster.nodes.fresh and self._cluster.pods.fresh

    def _tell_of_connection(self) -> None:
        cluster = self._cluster
        errors = cluster.nodes.error, cluster.pods.error, self._lease.error, self._setup_error
        error = next((error for error in errors if error and not error.right), None)
        if error is None:
            self._well_at = clock.now()
            cluster.problems.clear("connection")
        elif clock.now() - self._well_at > PATIENCE_S:
            if trouble := error.trouble:
                cluster.problems.report("connection", trouble.cause, trouble.fix, code=trouble.code)
            else:
                fix = f"Apply deploy/kubernetes/rights.yaml, which makes the namespace {cluster.options.namespace}."
                cluster.problems.report(
                    "connection", f"The API server refuses the agent: {error}", fix, code="api_refuses"
                )

    def _check_forever(self) -> None:
        """The lease is taken only once the credentials are safe, and are known to be this namespace's."""
        settled = False
        while True:
            try:
                if not settled and (settled := self._settle()):
                    self._lease.start()
                self._rights.review()
                with suppress(ApiError):
                    self._version = str(self._cluster.api.get("/version").get("gitVersion", ""))[:200]
            except Exception:
                log.exception("Cannot check the agent's place in the cluster.")
            time.sleep(CHECK_EVERY_S if settled else 1)

    def _settle(self) -> bool:
        try:
            self._keep_credentials()
            if not (api := self._cluster.api).home:
                api.home = api.identity()
                write_private(home_file(self._cluster.state, self._credentials), api.home)
        except ApiError as error:
            self._setup_error = error
            return False
        except Foreign as error:
            fix = f"Give another --namespace, or revoke that agent. If its server is gone, delete the Secret {NAME}."
            self._cluster.problems.report("another_agent", str(error), fix)
            self._setup_error = None
            return False
        self._cluster.problems.clear("another_agent")
        self._setup_error = None
        return True

    def _keep_credentials(self) -> None:
        try:
            self._safe.keep(self._credentials)
        except ApiError as error:
            if error.status != 404 or error.trouble:
                raise
            # With an administrator's kubeconfig, no manifest need have been applied.
            namespace = {"metadata": {"name": self._cluster.options.namespace}}
            self._cluster.api.call("POST", "/api/v1/namespaces", namespace, guarded=False)
            self._safe.keep(self._credentials)

    def _report_forever(self) -> None:
        pauses, said, rival = clock.backoff(), "", ""
        while True:
            self._news.clear()
            if rival != (rival := self._lease.rival) and rival:
                log.info("%s acts for the cluster. This agent waits to take over.", rival)
            try:
                pause, pauses, said = self._report(), clock.backoff(), ""
            except ServerError as error:
                self._revoked = error.code == "unauthenticated"  # Its lease would keep out the agent that replaces it.
                pause = next(pauses)
                if pause > 0.1 and said != (said := str(error)):
                    log.warning("Cannot report on the cluster, and keeps trying. %s", error)
            except Exception:
                log.exception("Cannot report on the cluster.")
                pause = CHECK_EVERY_S
            self._news.wait(pause)
            time.sleep(0.05)

    def _report(self) -> float:
        arrived = self._nodes.arrived()
        report = ClusterReport(
            holder=self._lease.holder,
            leads=self._lease.held,
            nodes=self._nodes.names() if self._in_touch() else None,
            problems=self._cluster.problems.listed(),
            version=self._version,
        )
        reply = self._cluster.server.report_cluster(report)
        self._nodes.begin_syncing(arrived)
        return max(0.2, reply.report_every_s)

    def _begin_acting(self) -> None:
        self._acting = True
        self._door.start()
        self._nodes.start(self._door)
        self._reader.start()
        self._cluster.fences.start()
        self._cluster.storage.start(self._cluster.server)
        hints = partial(consume_forever, self._credentials, self._loop.wake)
        threading.Thread(target=hints, name="celery", daemon=True).start()
