"""The part of `Client` that deals with how the pool is divided. Keywords are the API's field names."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from gpuyard._http import segment
from gpuyard._part import Part, without_none
from gpuyard._records import Maintenance, Policy, Queue, Quota, Reservation, Standing, load

if TYPE_CHECKING:
    from gpuyard._times import Moment


class Sharing(Part):
    def queues(self) -> list[Queue]:
        """Those that the caller may use, the highest priority first."""
        return sorted((load(Queue, queue) for queue in self._list("/queues")), key=lambda queue: -queue.priority)

    def create_queue(self, name: str, **settings: Any) -> Queue:
        return load(Queue, self._write("POST", "/queues", name=name, **settings))

    def change_queue(self, name: str, /, **changes: Any) -> Queue:
        return load(Queue, self._write("PATCH", f"/queues/{segment(name)}", **changes))

    def delete_queue(self, name: str) -> None:
        self._api.send("DELETE", f"/queues/{segment(name)}")

    def policy(self) -> Policy:
        reply = self._api.get("/policy")
        if "preemption" not in reply:
            raise self._api.not_gpuyard()
        return load(Policy, reply)

    def change_policy(self, **changes: Any) -> Policy:
        return load(Policy, self._write("PATCH", "/policy", **changes))

    def standings(self) -> list[Standing]:
        """Fair share, and quota against use. Each team, whose `project` is None, comes before its projects."""
        return [load(Standing, standing) for standing in self._api.pages("/shares")]

    def set_weight(
        self, weight: float | str, *, team: str | None = None, project: str | None = None, user: str | None = None
    ) -> None:
        """Of a team, of a project, or of a user inside a project."""
        self._write("PUT", "/shares", weight=weight, team=team, project=project, user=user)

    def quotas(self) -> list[Quota]:
        return [load(Quota, quota) for quota in self._list("/quotas")]

    def grant_quota(self, **terms: Any) -> Quota:
        """To a `team` or a `project`. Grants of one resource add up."""
        return load(Quota, self._write("POST", "/quotas", **terms))

    def change_quota(self, quota_id: int, **changes: Any) -> Quota:
        return load(Quota, self._write("PATCH", f"/quotas/{segment(quota_id)}", **changes))

    def delete_quota(self, quota_id: int) -> None:
        self._api.send("DELETE", f"/quotas/{segment(quota_id)}")

    def reservations(self, *, project: str | None = None, past: bool = False) -> list[Reservation]:
        """The earliest first. `past` adds those that have ended or were cancelled."""
        found = self._api.pages("/reservations", {"project": project, "all": str(past).lower()})
        return sorted((load(Reservation, each) for each in found), key=lambda each: each.starts_at)

    def create_reservation(
        self,
        resources: Mapping[str, Any],
        *,
        starts_at: "Moment | None" = None,
        ends_at: "Moment | None" = None,
        duration: timedelta | str | int | None = None,
        note: str = "",
        project: str | None = None,
        simulated: bool | None = None,
    ) -> Reservation:
        """`resources` are a job file's. It starts now by default, and needs `ends_at` or `duration`."""
        given = without_none(
            starts_at=starts_at, ends_at=ends_at, duration=duration, project=project or self._config.project
        )
        reply = self._write("POST", "/reservations", resources=resources, note=note, simulated=simulated, **given)
        return load(Reservation, reply)

    def cancel_reservation(self, reservation_id: int) -> None:
        self._api.send("DELETE", f"/reservations/{segment(reservation_id)}")

    def maintenance(self, *, past: bool = False) -> list[Maintenance]:
        found = self._api.pages("/maintenance", {"all": str(past).lower()})
        return sorted((load(Maintenance, each) for each in found), key=lambda each: each.starts_at)

    def create_maintenance(
        self,
        nodes: str | Sequence[str],
        *,
        starts_at: "Moment | None" = None,
        ends_at: "Moment | None" = None,
        duration: timedelta | str | int | None = None,
        note: str = "",
    ) -> Maintenance:
        given = without_none(starts_at=starts_at, ends_at=ends_at, duration=duration)
        names = [nodes] if isinstance(nodes, str) else list(nodes)
        return load(Maintenance, self._write("POST", "/maintenance", nodes=names, note=note, **given))

    def cancel_maintenance(self, window_id: int) -> None:
        self._api.send("DELETE", f"/maintenance/{segment(window_id)}")

    def _write(self, method: str, route: str, /, **body: Any) -> Any:
        from gpuyard._times import with_zone

        for key, value in body.items():
            if isinstance(value, timedelta):
                body[key] = round(value.total_seconds())
            elif key in ("starts_at", "ends_at") and value is not None:
                body[key] = with_zone(value).isoformat()
        return self._api.send(method, route, body)
