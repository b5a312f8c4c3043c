"""The life of one member as a pod, on a thread of its own. A later agent can go on from any step."""

import logging
import math
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from kubernetes.utils import parse_quantity

from agents import clock, member_ids
from agents.errors import CannotStart, Interrupted, OutOfTouch
from agents.logs.masking import Masker
from agents.protocol import Action, Ending, Launch, MemberReport, Phase, Size
from agents.runtimes.base import Outcome, Wake
from agents.runtimes.driver import Visit
from agents.runtimes.kubernetes.api import ApiError, Json
from agents.runtimes.kubernetes.cluster import Cluster
from agents.runtimes.kubernetes.endings import PodCourse, has_begun, is_over, is_running, judge
from agents.runtimes.kubernetes.gangs import gang_files, give_rdma
from agents.runtimes.kubernetes.handle import COURSE, PodHandle
from agents.runtimes.kubernetes.manifest import (
    GATE,
    JOB,
    KEEPER,
    SETUP,
    Site,
    check_launch,
    is_wrapped,
    pod_manifest,
    pod_name,
    programs,
)
from agents.runtimes.kubernetes.output import LOG_FOLDER, PodLog
from agents.runtimes.kubernetes.pod_files import PodFiles
from agents.runtimes.kubernetes.ports import PodPorts
from agents.runtimes.kubernetes.refusals import Refusals
from agents.runtimes.kubernetes.secrets import secret_data
from agents.runtimes.kubernetes.streams import CommandFailed, StreamError
from agents.runtimes.kubernetes.visit import PodVisit
from agents.runtimes.kubernetes.waiting import Holdup, holdup, stuck
from agents.runtimes.life import Life, Stop
from agents.sealing import hidden_values

log = logging.getLogger(__name__)
Result = TypeVar("Result")

LOOK_EVERY_S = 3
QUOTA_PATIENCE_S = 10  # A quota learns a little late that a pod has ended.
START_PATIENCE_S = 120
END_PATIENCE_S = 600
STOP_PATIENCE_S = 20  # for the pod's own warden, before the kubelet is asked
TELL_EVERY_S = 15
MOST_HINDRANCES = 3


class PodMember(Life):
    _record: PodCourse

    def __init__(
        self,
        cluster: Cluster,
        node: str,
        member_id: int,
        launch: Launch,
        course: PodCourse,
        wake: Wake,
        refusals: Refusals,
    ) -> None:
        super().__init__(member_id, launch, course, wake, has_started=course.released and is_wrapped(launch))
        self._cluster = cluster
        self._node = node
        self._refusals = refusals
        self.handle = PodHandle(cluster.api, cluster.fences.namespace(launch.project), pod_name(member_id, launch))
        self._ports = PodPorts(self.handle.line(), KEEPER)
        folder = cluster.state / LOG_FOLDER / str(member_id)
        self._log = PodLog(cluster.api, cluster.server, member_id, launch, folder, self.handle.route)
        self._pod: Json = {}
        self._may_exist = False
        self._gone = False
        self._inherited = False
        self._reported = Phase.PREPARING
        self._is_known_ready = False  # to the server
        self._hindrances = 0
        self._is_given_up = False
        self._unsaved = False
        self._looked_at = 0.0
        self.has_left = False

    def begin(self, action: Action) -> None:
        self._action = action
        threading.Thread(target=self._live, name=f"member-{self._id}", daemon=True).start()

    def inherit(self, pod: Json) -> None:
        """One that ended while no agent ran is judged at once. To report it as running would bill the gap."""
        self._inherited = self._may_exist = True
        self._adopt(pod)
        self.begin(Action.PREPARE)

    def observe(self, pod: Json, *, gone: bool = False) -> None:
        """Must not block."""
        with self._changed:
            if self._gone or not self._pod or pod["metadata"]["uid"] != self._uid:
                return
            self._pod, self._gone = pod, gone
            if self._record.outcome is None:
                self._judge()
            self._changed.notify_all()

    def report(self) -> MemberReport:
        report = super().report()
        self._reported = report.phase
        return report

    def obey(self, action: Action) -> None:
        with self._changed:
            self._is_known_ready = self._reported is Phase.READY
            super().obey(action)
            self._changed.notify_all()

    def discard(self) -> bool:
        self._log.abandon()
        with self._changed:
            self._discarded.set()
            self._changed.notify_all()
        return self._phase is Phase.EXITED

    def runs(self) -> bool:
        return super().runs() and is_running(self._pod, JOB)

    def enter(self, command: list[str], terminal: Size | None) -> Visit:
        return PodVisit(self.handle.line(), JOB, command, terminal)

    @property
    def launch(self) -> Launch:
        return self._launch

    @property
    def _uid(self) -> str:
        return str(self._pod["metadata"]["uid"])

    def _live(self) -> None:
        try:
            self._log.open(resume=self._inherited)
        except OSError as error:
            log.warning("Cannot keep the log of member %s: %s", self._id, error, extra=member_ids.of_member(self._id))
            if not self._record.released:
                self._fail(Ending.TURNED_AWAY, f"The cluster's agent cannot write to its disk: {error.strerror}.")
        if self._record.released:
            self._log.follow(lambda: self._pod, from_start=False)
        if self._record.outcome is None and (self._record.released or self._start()):
            self._insist(self._supervise)
        if self._checker:
            self._checker.stop()
        notes = self._collect()
        self._insist(self._end_pod)
        self._copy_rest_of_log()
        self._log.note("\n".join(notes))
        self._log.finish()
        self._enter(Phase.EXITED)
        # The ended pod is the only record of the outcome until the server has it.
        self._discarded.wait()
        if self._pod and not self._gone:
            self._insist(lambda: self.handle.delete(self._uid))
        self.has_left = True

    def _prepare(self) -> None:
        self._pause(0)
        if not self._pod:
            self._create()
        helper = KEEPER if is_wrapped(self._launch) else GATE
        self._await_start(helper)
        self._note(self._patiently(lambda: self._files(helper).fill(self._pause)))
        if self._launch.gang:
            self._meet_peers(helper, len(self._launch.gang.peers))
        if is_wrapped(self._launch):
            self._await_start(JOB)

    def _meet_peers(self, helper: str, size: int) -> None:
        while not (files := gang_files(self._launch, self._cluster.roster.gang_of(self._pod))):
            if self._inherited and size > 1 and self._action is Action.RUN:
                return  # It was ready under the last agent, and a peer may have finished and gone since.
            self._pause(0.25 + size / 200)  # Each look of each rank goes through all ranks.
        self._patiently(lambda: self.handle.put_control_files(helper, files))

    def _create(self) -> None:
        cluster, launch, handle = self._cluster, self._launch, self.handle
        check_launch(launch)
        data = secret_data(launch, as_variables=not is_wrapped(launch))
        self._patiently(lambda: cluster.fences.ensure(launch))
        storage = self._patiently(lambda: cluster.storage.prepare(handle.namespace, launch, self._pause))
        node = cluster.nodes.get("", self._node) or {}
        site = Site(handle.namespace, self._node, cluster.owner, _scratch_bytes(node, cluster.options.max_scratch))
        manifest = pod_manifest(self._id, launch, site, storage, cluster.options)
        manifest["metadata"]["annotations"][COURSE] = self._record.model_dump_json()
        rdma = give_rdma(manifest["spec"]["containers"][-1], launch, cluster.options.rdma_resource, node)
        self._note([*storage.notes, rdma])

        def create() -> Json:
            with cluster.fences.room_for(launch, manifest):
                self._may_exist = True
                return handle.create(manifest, cluster.owner)

        self._adopt(self._patiently(create))
        self._patiently(lambda: handle.give_secret(self._pod, data))

    def _adopt(self, pod: Json) -> None:
        with self._changed:
            self._pod, self._looked_at = pod, clock.now()
            watched = self._cluster.pods.get(self.handle.namespace, self.handle.name)
            self.observe(watched if watched and watched["metadata"]["uid"] == self._uid else pod)

    def _await_start(self, container: str) -> None:
        began = told_at = clock.now()
        has_noted = self._inherited
        while not self._wait_for(lambda: has_begun(self._pod, container) or self._reason_to_stop(), LOOK_EVERY_S):
            found, waited_s = Holdup(), clock.now() - began
            with suppress(ApiError):
                found = holdup(self.handle.events(self._uid))
                if cause := stuck(found, is_taken_up="startTime" in self._pod.get("status", {}), waited_s=waited_s):
                    self._turn_away(cause, blames_node=not found.of_volume)
            pull = f"Pulling the image {self._launch.image}"
            if found.pulling and not has_noted:
                self._log.note(f"{pull}.")
                has_noted, told_at = True, 0
            if (found.pulling or found.trouble) and clock.now() > told_at + TELL_EVERY_S:
                told_at = clock.now()
                self._tell((found.trouble or f"{pull}, for {waited_s:.0f} s so far.")[:2_000])
        self._pause(0)

    def _release(self) -> None:
        # Should both pod and agent be lost, the server takes it that a member that was never ready never ran.
        self._enter(Phase.READY)
        while not self._wait_for(lambda: self._is_known_ready or self._reason_to_stop(), LOOK_EVERY_S):
            pass
        self._pause(0)
        with self._changed:
            ahead = self._record.model_copy(update={"released": True})
        self._patiently(lambda: self.handle.record(self._uid, ahead))
        self._record.released = True
        self._log.follow(lambda: self._pod, from_start=True)

    def _supervise(self) -> None:
        """Keeps the pod's warden told of the deadline, until the program has ended."""
        record, pauses, in_touch_since = self._record, clock.backoff(), clock.now()
        told = stopping_since = None
        while record.outcome is None and not self._discarded.is_set():
            with self._changed:
                if record.stop is None and (ending := self._reason_to_stop()) and record.outcome is None:
                    record.stop = Stop(ending=ending, at=clock.now())
                    self._save()
                wanted = 0.0 if record.stop else record.deadline
            has_failed = False
            try:
                self._flush()
                if record.stop:  # While the watch is down, it may have ended unseen.
                    stopping_since = (self._cluster.pods.fresh and stopping_since) or clock.now()
                    self._force_if_late(stopping_since, was_told=told == wanted)
                if told != wanted:
                    self._allow(wanted)
                    told, stopping_since = wanted, None
                pause_s, pauses = 1.0 if record.stop else record.deadline - clock.now(), clock.backoff()
            except (ApiError, StreamError, CommandFailed) as error:
                log.debug("Member %s has not got its order: %s", self._id, error, extra=member_ids.of_member(self._id))
                has_failed, stopping_since = True, None if isinstance(error, ApiError) else stopping_since
                pause_s, in_touch_since = next(pauses), in_touch_since if self._cluster.pods.fresh else clock.now()
                if told is None and not self._inherited:
                    self._bear_with(error, is_late=clock.now() - in_touch_since > START_PATIENCE_S)
            self._await_news(pause_s, has_order=told is not None, is_told=told == wanted and not has_failed)
        if record.outcome is None:
            self._fail(Ending.STOPPED, "It was stopped.")

    def _await_news(self, seconds: float, *, has_order: bool, is_told: bool) -> None:
        record = self._record
        if has_order and self._phase is not Phase.RUNNING and not record.stop:
            try:
                self._await_start(programs(self._launch)[0])
            except Interrupted:
                return
            self._enter(Phase.RUNNING)
            self._refusals.clear()
        if self._phase is Phase.RUNNING:
            self._check_health()

        def has_news() -> object:
            to_do = self._unsaved or (not record.stop and self._reason_to_stop())
            return record.outcome or self._discarded.is_set() or (is_told and to_do)

        self._wait_for(has_news, min(seconds, 60))

    def _allow(self, deadline: float) -> None:
        left_s = max(0, math.ceil(deadline - clock.now()) + 1) if deadline else 0
        helper = next((it for it in (KEEPER, SETUP, GATE) if is_running(self._pod, it)), KEEPER)
        self.handle.allow(helper, left_s, math.ceil(self._launch.grace_s))
        if deadline:
            self._record.pod_deadline = deadline

    def _force_if_late(self, since: float, *, was_told: bool) -> None:
        """The job may have killed its warden, or never have begun. To delete the pod costs its outputs."""
        if self._pod["metadata"].get("deletionTimestamp"):
            return
        if not any(has_begun(self._pod, container) for container in programs(self._launch)):
            self.handle.delete(self._uid)
        elif clock.now() > since + STOP_PATIENCE_S + was_told * self._launch.grace_s:
            self.handle.delete(self._uid, 1 if was_told else self._launch.grace_s)

    def _judge(self) -> None:
        now = clock.now()
        if (verdict := judge(self._pod, self._launch, self._record, now, gone=self._gone)) is None:
            if has_begun(self._pod, KEEPER):
                self._cluster.problems.clear("helper_image")
            return
        if verdict.blames_node:
            self._refusals.note(verdict.detail)
        if verdict.helper_fault:
            cause = f"The helper image {self._cluster.options.helper_image} does not start: {verdict.helper_fault}."
            fix = "Give --helper-image a statically linked busybox that every node can pull with no login."
            self._cluster.problems.report("helper_image", cause, fix)
        self._record.outcome = Outcome(
            ending=verdict.ending,
            exit_code=verdict.code,
            detail=Masker(hidden_values(self._launch)).mask(verdict.detail),
            ended_at=now if verdict.at is None else clock.from_wall(verdict.at),
            totals=self._cluster.totals(self._id),
        )
        self._wake(now)

    def _collect(self) -> list[str]:
        record, notes = self._record, []
        assert record.outcome is not None
        if self._has_run() and not record.outputs_sent:
            self._save()
            with suppress(ApiError):  # The outputs may take long, and the pod's status may change meanwhile.
                self._flush()
            try:
                notes = self._outlast(self._fetch_outputs) or []
            except Exception as error:
                log.warning(
                    "Cannot collect the outputs of member %s: %r", self._id, error, extra=member_ids.of_member(self._id)
                )
                notes = [f"The outputs could not be collected: {str(error).rstrip('.')}."]
        record.outputs_sent = True
        with suppress(OSError):
            record.outcome.has_checkpoint = self._cluster.storage.has_checkpoint(self._launch)
        return notes

    def _has_run(self) -> bool:
        was_let_go = self._record.released and not self._is_given_up
        return was_let_go and any(has_begun(self._pod, container) for container in programs(self._launch))

    def _fetch_outputs(self) -> list[str]:
        if self._gone or not is_running(self._pod, KEEPER):
            began = has_begun(self._pod, KEEPER) and has_begun(self._pod, JOB)
            return ["Any outputs went with its pod, and could not be collected."] if began else []
        return self._files(KEEPER).collect(self._discarded)

    def _end_pod(self) -> None:
        """Returns when nothing of it runs. Until then its GPUs are not free."""
        if not self._pod and self._may_exist and (pod := self._made_after_all()):
            self._adopt(pod)
        if not self._pod or self._gone:
            return
        if self._has_run() and has_begun(self._pod, KEEPER) and not self._discarded.is_set():
            self._flush(end=True)
        elif not is_over(self._pod):
            self.handle.delete(self._uid)
        while not self._wait_for(lambda: self._gone or is_over(self._pod), LOOK_EVERY_S):
            if self._discarded.is_set() and not self._pod["metadata"].get("deletionTimestamp"):
                self.handle.delete(self._uid)

    def _made_after_all(self) -> Json | None:
        try:
            return self.handle.find()
        except ApiError as error:
            if error.passing:
                raise
            return None  # With no right to look, it had none to make one.

    def _copy_rest_of_log(self) -> None:
        if not self._has_run():
            return
        self._log.wait_for_last_words()
        try:
            self._outlast(lambda: None if self._gone else self._log.copy_all(self._pod))
        except Exception as error:  # Whatever the log holds, the member must end.
            self._log.note(f"The end of the log could not be read: {str(error).rstrip('.')}.")

    def _files(self, helper: str) -> PodFiles:
        cluster = self._cluster
        return PodFiles(self.handle.line(), helper, self._id, self._launch, cluster.server, cluster.storage)

    def _note(self, sentences: list[str]) -> None:
        if not self._inherited:  # The last agent may have said them.
            self._log.note("\n".join(filter(None, sentences)))

    def _connect(self, port: int, timeout_s: float) -> socket.socket:
        try:
            return self._ports.connect(port, timeout_s)
        except StreamError as error:
            is_nodes_fault = self._cluster.pods.fresh and (error.status or 0) >= 500
            raise error if is_nodes_fault else OutOfTouch(str(error)) from None

    def _save(self) -> None:
        with self._changed:
            self._unsaved = True
            self._changed.notify_all()

    def _flush(self, *, end: bool = False) -> None:
        with self._changed:
            if not (self._unsaved or end):
                return
            self._unsaved, course = False, self._record.model_copy(deep=True)
        try:
            self.handle.record(self._uid, course, end=end)
        except ApiError as error:
            if error.status not in (404, 409):  # It is gone, which the watch will tell.
                self._unsaved = True
                raise

    def _reason_to_stop(self) -> Ending | None:
        return self._record.outcome.ending if self._record.outcome else super()._reason_to_stop()

    def _fail(self, ending: Ending, detail: str) -> None:
        with self._changed:
            if self._record.outcome is None:
                super()._fail(ending, detail)

    def _turn_away(self, detail: str, *, blames_node: bool) -> None:
        if blames_node and self._cluster.pods.fresh:
            self._refusals.note(detail)
        self._fail(Ending.TURNED_AWAY, detail)

    def _bear_with(self, error: Exception, *, is_late: bool) -> None:
        """Ends a start whose steps keep failing.

        The image's own /bin/sh has the GPUs before the order to run, and shares the helper's folders. So if the helper
        is in reach and its steps still fail, the attempt is the job's to pay for.
        """
        cause = str(error).rstrip(".")
        is_suspect = has_begun(self._pod, JOB) and not isinstance(error, ApiError)
        if is_suspect and (isinstance(error, CommandFailed) or (is_late and self.handle.answers(KEEPER))):
            self._hindrances += 1
            if self._hindrances >= MOST_HINDRANCES:
                self._give_up(Ending.START_FAILED, f"Its pod's folders could not be prepared: {cause}.")
        elif is_late and self._record.released:  # An order whose answer was lost may have let it begin.
            self._give_up(Ending.VANISHED, f"Its pod went out of reach as it was told to begin: {cause}.")
        elif is_late:
            self._turn_away(f"The cluster did not take its pod: {cause}.", blames_node=bool(self._pod))

    def _give_up(self, ending: Ending, detail: str) -> None:
        """Its container still runs, and is no longer charged for, so its pod is deleted with no wait for outputs."""
        with self._changed:
            self._is_given_up = self._record.outcome is None
            self._fail(ending, detail)

    def _wait_for(self, condition: Callable[[], object], seconds: float) -> bool:
        """A pod that came and went between two lists of the watch is never told of, so it is asked for."""
        watched = self._cluster.pods.get(self.handle.namespace, self.handle.name)
        if not (watched or self._gone) and clock.now() > self._looked_at + LOOK_EVERY_S:
            self._looked_at = clock.now()
            with suppress(ApiError):
                if (pod := self.handle.find()) is None or pod["metadata"]["uid"] != self._uid:
                    self.observe(self._pod, gone=True)
        with self._changed:
            return bool(self._changed.wait_for(condition, max(0.0, seconds)))

    def _patiently(self, step: Callable[[], Result]) -> Result:
        """Takes a step of the start. If the cluster keeps failing it, the job may do better elsewhere, or later."""
        pauses, failing_since = clock.backoff(), math.inf
        while True:
            try:
                return step()
            except (ApiError, StreamError, CommandFailed) as error:
                failing_since, cause = min(failing_since, clock.now()), str(error).rstrip(".")
                is_quota = isinstance(error, ApiError) and error.status == 403 and "quota" in cause
                if isinstance(error, ApiError) and not (error.passing or is_quota or _may_mend(error)):
                    raise CannotStart(f"Kubernetes refused its pod: {cause}.") from None
                patience_s = QUOTA_PATIENCE_S if is_quota else START_PATIENCE_S
                self._bear_with(error, is_late=clock.now() - failing_since > patience_s)
            self._pause(next(pauses))

    def _outlast(self, step: Callable[[], Result]) -> Result | None:
        """Takes a step of the end. An outage of the API server is waited out, but not a node that is out of reach."""
        pauses, failing_since = clock.backoff(), math.inf
        while not self._discarded.is_set():
            try:
                return step()
            except (ApiError, StreamError):
                failing_since = min(failing_since, clock.now()) if self._cluster.pods.fresh else math.inf
                if clock.now() - failing_since > END_PATIENCE_S:
                    raise
            time.sleep(next(pauses))
        return None


def _may_mend(error: ApiError) -> bool:
    """The fault is the operator's or the moment's, and not the job's."""
    is_new_namespace = "serviceaccount" in error.message.lower() or "being terminated" in error.message
    return bool(error.right or error.trouble or is_new_namespace or error.status in (404, 409))


def _scratch_bytes(node: Json, most_gib: float) -> int | None:
    """By default half of the node's disk, as on a host."""
    with suppress(KeyError, ValueError, ArithmeticError):
        return round(most_gib * 2**30) or int(parse_quantity(node["status"]["allocatable"]["ephemeral-storage"])) // 2
    return None
