"""The requests that make, change and remove one member's pod. Each may be made again."""

import io
import tarfile
from collections.abc import Mapping

from agents.runtimes.inside import CONTROL
from agents.runtimes.kubernetes.api import Api, ApiError, Json
from agents.runtimes.kubernetes.cluster import member_of
from agents.runtimes.kubernetes.endings import PodCourse
from agents.runtimes.kubernetes.manifest import LENT_SHELL, SCRIPTS, SETUP
from agents.runtimes.kubernetes.secrets import belongs_to, secret_manifest
from agents.runtimes.kubernetes.streams import CommandFailed, PodLine, StreamError

COURSE = "gpuyard.io/course"
ORDER_S = 20


class PodHandle:
    """Every method blocks, and raises ApiError or StreamError."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api = api
        self.namespace = namespace
        self.name = name
        self._objects = f"/api/v1/namespaces/{namespace}"
        self.route = f"{self._objects}/pods/{name}"

    def line(self) -> PodLine:
        return PodLine(self._api, self.namespace, self.name)

    def find(self) -> Json | None:
        return self._api.find(self.route)

    def find_secret(self) -> Json | None:
        return self._api.find(f"{self._objects}/secrets/{self.name}")

    def create(self, manifest: Json, owner: str) -> Json:
        """Its name is the member's, so a request whose answer was lost cannot make a second."""
        try:
            return self._api.create(f"{self._objects}/pods", manifest)
        except ApiError as error:
            # A quota is asked first, and refuses the same pod a second time.
            pod = self.find() if error.status in (403, 409) else None
            if pod and member_of(pod, owner) == member_of(manifest, owner) and _is_unused(pod):
                return pod
            if pod or error.status == 409:
                raise ApiError(f"An earlier pod {self.name} has yet to go.") from None
            raise

    def give_secret(self, pod: Json, data: dict[str, str]) -> None:
        try:
            self._api.create(f"{self._objects}/secrets", secret_manifest(pod, data))
        except ApiError as error:
            if error.status != 409:
                raise
            if not ((secret := self.find_secret()) and belongs_to(secret, pod)):
                raise ApiError(f"The Secret of an earlier pod {self.name} has yet to go.") from None

    def record(self, uid: str, course: PodCourse, *, end: bool = False) -> None:
        """To `end` it frees its resources and keeps its status, its logs and this record."""
        change: Json = {"metadata": {"uid": uid, "annotations": {COURSE: course.model_dump_json()}}}
        self._api.patch(self.route, change | ({"spec": {"activeDeadlineSeconds": 1}} if end else {}))

    def delete(self, uid: str, grace_s: float = 1) -> None:
        """Never with no grace, as the pod would then leave the API before its containers have ended."""
        try:
            self._api.delete(self.route, {"gracePeriodSeconds": max(1, round(grace_s)), "preconditions": {"uid": uid}})
        except ApiError as error:
            if error.status != 409:
                raise

    def events(self, uid: str) -> list[Json]:
        return self._api.list(f"{self._objects}/events", fieldSelector=f"involvedObject.uid={uid}")

    def allow(self, container: str, seconds: int, grace_s: int) -> None:
        """Lets the command begin, or go on, for that long. None at all stops it."""
        shell = LENT_SHELL if container == SETUP else "sh"
        self.line().run(container, [shell, f"{SCRIPTS}/order", str(seconds), str(grace_s)], timeout_s=ORDER_S)

    def answers(self, container: str) -> bool:
        """Whether a command runs there that touches none of the job's folders. It does not raise."""
        try:
            self.line().run(container, ["true"], timeout_s=ORDER_S)
        except (StreamError, CommandFailed):
            return False
        return True

    def put_control_files(self, container: str, files: Mapping[str, str]) -> None:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, text in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(text.encode()), 0o755
                tar.addfile(entry, io.BytesIO(text.encode()))
        # `hosts` is mounted already, so it is written over and not replaced.
        script = f"cd {CONTROL} && mkdir -p new && tar -xf - -C new && cat new/hosts >hosts && rm new/hosts"
        self.line().run(container, ["sh", "-c", f"{script} && cp -R new/. . && rm -r new"], archive.getvalue())


def course_of(pod: Json) -> PodCourse:
    """Raises ValueError."""
    return PodCourse.model_validate_json((pod["metadata"].get("annotations") or {}).get(COURSE, ""))


def _is_unused(pod: Json) -> bool:
    try:
        return not (pod["metadata"].get("deletionTimestamp") or course_of(pod).released)
    except ValueError:
        return False
