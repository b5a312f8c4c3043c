"""Checks one plan against the rules, by plain counting. It shares no code with the core but the types."""

from collections import Counter, defaultdict
from dataclasses import replace
from math import ceil

from scheduler.core.types import Running


def check_plan(snapshot, policy, plan):
    check = _Check(snapshot, policy, plan)
    check.every_job_starts_or_has_a_reason()
    check.gangs_are_whole_and_suited()
    check.nothing_is_overcommitted()
    check.ceilings_budgets_and_throttles_hold()
    check.guarantees_stay_reclaimable()
    check.windows_are_respected()
    check.promised_room_will_be_free()
    check.evictions_are_justified()
    check.no_job_waits_for_room_that_is_free()


class _Check:
    def __init__(self, snapshot, policy, plan):
        self.snapshot, self.policy, self.plan, self.now_s = snapshot, policy, plan, snapshot.now_s
        self.nodes = {node.name: node for node in snapshot.nodes}
        self.gpus = {gpu.uuid: gpu for node in snapshot.nodes for gpu in node.gpus}
        self.in_service = {gpu.uuid: gpu for node in snapshot.nodes if node.open for gpu in node.gpus if gpu.usable}
        self.waiting = {request.id: request for request in snapshot.waiting}
        self.started = [Running(self.waiting[start.id], start.placements, self.now_s) for start in plan.starts]
        self.promised = [Running(self.waiting[it.id], it.placements, it.start_s) for it in plan.promises]
        self.after = [*snapshot.running, *self.started]
        self.victims = {eviction.victim for eviction in plan.evictions}

    def every_job_starts_or_has_a_reason(self):
        assert sorted([*(start.id for start in self.plan.starts), *self.plan.waits]) == sorted(self.waiting)
        assert all(wait.code and wait.message for wait in self.plan.waits.values())
        assert len({it.id for it in self.plan.promises} & self.plan.waits.keys()) == len(self.plan.promises)

    def gangs_are_whole_and_suited(self):
        for run in (*self.started, *self.promised):
            shape, hosts = run.request.shape, [self.nodes[placement.node] for placement in run.placements]
            assert len({host.name for host in hosts}) == len(hosts) == shape.nodes, "a partial gang"
            assert shape.nodes == 1 or len({_domain(host, shape) for host in hosts} | {None}) == 2
            assert shape.nodes == 1 or all(_domain(host, shape) for host in hosts)
            for host, placement in zip(hosts, run.placements, strict=True):
                assert _node_suits(shape, host)
                suitable = {gpu.uuid for gpu in host.gpus if _gpu_suits(shape, gpu)}
                assert len(suitable & set(placement.gpus)) == len(placement.gpus) == ceil(shape.gpu_milli / 1000)
                assert placement.milli_per_gpu == min(shape.gpu_milli, 1000)
                (least_cpu, cpu), (least_memory, memory) = self._host_needs(shape, host)
                assert least_cpu <= placement.cpu_milli <= cpu
                assert least_memory <= placement.memory_mib <= memory

    def nothing_is_overcommitted(self):
        for run in self.started:
            assert self._has_room(run, [other for other in self.after if other is not run]), "overcommitted"

    def ceilings_budgets_and_throttles_hold(self):
        for account, members in self._accounts():
            new = [run for run in self.started if run.request.project in members]
            held = [run for run in self.after if run.request.project in members]
            for resource in {quota.resource for quota in account.quotas if quota.ceiling is not None}:
                grants = self._grants(account, resource)
                ceiling = sum(grant.guarantee if grant.ceiling is None else grant.ceiling for grant in grants)
                assert not self._amount(new, resource) or self._amount(held, resource) <= ceiling, "quota overrun"
            if account.headroom is not None:
                costs = {(run.request.project, run.request.group or run.request.id, run.request.cost) for run in new}
                assert sum(cost for *_, cost in costs) <= max(account.headroom, 0), "budget overrun"
        sizes = Counter(run.request.group for run in self.after)
        for request in (run.request for run in self.started):
            assert request.group_limit is None or sizes[request.group] <= request.group_limit

    def guarantees_stay_reclaimable(self):
        """Jobs that cannot be evicted never take what an idle project is owed."""
        projects = self.snapshot.projects
        for resource in {quota.resource for it in projects.values() for quota in it.quotas if quota.guarantee}:
            if resource.kind == "gpus":
                owed, capacity = self._owed(self.after, resource), self._capacity(resource)
                assert owed <= capacity or owed == self._owed(self.snapshot.running, resource) or self._in_a_team()

    def windows_are_respected(self):
        for run in (*self.started, *self.promised):
            request, hosts = run.request, {placement.node for placement in run.placements}
            for window in self.snapshot.maintenance:
                assert not (self._overlaps(run, window) and hosts & window.nodes), "runs into maintenance"
            for booking in self.snapshot.bookings:
                if booking.project != request.project and not request.preemptible and self._overlaps(run, booking):
                    assert not _uuids(run) & _uuids(booking), "runs into a booking"

    def promised_room_will_be_free(self):
        """By time limits, whatever was backfilled. Only a higher priority may override a reservation."""
        for promise, kept in zip(self.plan.promises, self.promised, strict=True):
            start_s = max(promise.start_s, self.now_s)
            rivals = [
                run
                for run in self.after
                if not (run.stopping or run.request.id in self.victims) and _end_s(run) > start_s
                if not (promise.kind == "reserved" and run in self.started and _outranks(run, kept))
            ]
            assert self._has_room(kept, rivals), f"the {promise.kind} job {promise.id} is delayed"

    def evictions_are_justified(self):
        running = {run.request.id: run for run in self.snapshot.running}
        beneficiaries = {promise.id for promise in self.plan.promises if promise.kind == "preempting"}
        assert len(self.victims) == len(self.plan.evictions)
        for eviction in self.plan.evictions:
            victim, request = running[eviction.victim], self.waiting[eviction.beneficiary]
            assert self.policy.preemption
            assert victim.request.preemptible
            assert not victim.stopping
            assert self.now_s - victim.started_s >= self.policy.min_run_s
            assert request.id in beneficiaries
            if eviction.cause == "priority":
                assert victim.request.priority < request.priority
            elif eviction.cause == "reclaim":
                assert victim.request.project != request.project
                own = [account for account, members in self._accounts() if request.project in members]
                assert any(quota.guarantee for account in own for quota in account.quotas)
            else:
                assert any(
                    booking.project == request.project != victim.request.project
                    and booking.start_s <= self.now_s < booking.end_s
                    and {it.node for it in booking.placements} & {it.node for it in victim.placements}
                    for booking in self.snapshot.bookings
                )

    def no_job_waits_for_room_that_is_free(self):
        """If a job would fit, something that is kept, promised or capped must stand in its way."""
        snapshot = self.snapshot
        if any(promise.kind == "preempting" for promise in self.plan.promises):
            return
        unhindered = not (self.plan.promises or snapshot.bookings or snapshot.maintenance or snapshot.projects)
        shapes = set()
        for request_id, wait in self.plan.waits.items():
            request = self.waiting[request_id]
            assert wait.code != "behind" or not self.policy.backfill
            if wait.code in ("resources", "never", "unavailable") or (unhindered and wait.code != "throttle"):
                shapes.add((request.shape, request.project))
        assert not any(self.fits(shape, project, self.after) for shape, project in shapes), "left waiting"

    def fits(self, shape, project, runs):
        used, owners = _usage(runs)
        domains = Counter()
        for host in self.nodes.values():
            (cpu, _), (memory, _) = self._host_needs(shape, host)
            free = [
                gpu
                for gpu in host.gpus
                if _gpu_suits(shape, gpu)
                and used[gpu.uuid] + min(shape.gpu_milli, 1000) <= 1000
                and owners[gpu.uuid] <= {project}
            ]
            if (
                _node_suits(shape, host)
                and len(free) * 1000 >= shape.gpu_milli
                and used[host.name, "cpu"] + cpu <= host.cpu_milli
                and used[host.name, "memory"] + memory <= host.memory_mib
            ):
                domains[_domain(host, shape) if shape.nodes > 1 else "any"] += 1
        return any(domain and count >= shape.nodes for domain, count in domains.items())

    def _has_room(self, run, others):
        used, owners = _usage([run, *others])
        return all(
            used[it.node, "cpu"] <= self.nodes[it.node].cpu_milli
            and used[it.node, "memory"] <= self.nodes[it.node].memory_mib
            and all(used[uuid] <= 1000 and len(owners[uuid]) == 1 for uuid in it.gpus)
            for it in run.placements
        )

    def _host_needs(self, shape, host):
        """The least and the most, of CPUs and of memory."""
        for asked, default, size in (
            (shape.cpu_milli, 1000, host.cpu_milli),
            (shape.memory_mib, 2048, host.memory_mib),
        ):
            if asked is None and shape.gpu_milli:
                share = size * shape.gpu_milli // (1000 * max(len(host.gpus), 1))
                yield ceil(share * self.policy.least_share), share
            else:
                yield (default, default) if asked is None else (asked, asked)

    def _accounts(self):
        projects = self.snapshot.projects
        yield from ((project, {name}) for name, project in projects.items())
        for name, team in self.snapshot.teams.items():
            yield team, {member for member, project in projects.items() if project.team == name}

    def _in_a_team(self):
        """Whether a start drew on a team's guarantee, which `_owed` does not count."""
        guaranteed = {
            name
            for account, members in self._accounts()
            if account in self.snapshot.teams.values() and any(quota.guarantee for quota in account.quotas)
            for name in members
        }
        return any(run.request.project in guaranteed for run in self.started)

    def _capacity(self, resource):
        return 1000 * sum(_counts(resource, gpu, gpu.mig_profile) for gpu in self.in_service.values())

    def _owed(self, runs, resource):
        """Of the GPUs in service, like the capacity that it is compared with."""
        firm = [
            replace(run, placements=[replace(it, gpus=self.in_service.keys() & it.gpus) for it in run.placements])
            for run in runs
            if not ((run.request.preemptible and self.policy.preemption) or run.stopping) and _end_s(run) > self.now_s
        ]
        guarantees = {name: self._guarantee(project, resource) for name, project in self.snapshot.projects.items()}
        return sum(
            max(guarantees.get(name, 0), self._amount([run for run in firm if run.request.project == name], resource))
            for name in {*guarantees, *(run.request.project for run in firm)}
        )

    def _guarantee(self, project, resource):
        """A guarantee of one model is also owed from the GPUs of any model."""
        of_a_model = {quota.resource for quota in project.quotas if quota.resource.models and not resource.models}

        def granted(counted):
            return sum(grant.guarantee for grant in self._grants(project, counted))

        return max(granted(resource), sum(min(granted(it), self._capacity(it)) for it in of_a_model))

    def _grants(self, account, resource):
        return [
            quota
            for quota in account.quotas
            if quota.resource == resource
            and (quota.from_s is None or quota.from_s <= self.now_s)
            and (quota.until_s is None or self.now_s < quota.until_s)
        ]

    def _amount(self, runs, resource):
        if resource.kind == "jobs":
            return len(runs)
        members = [(run.request.shape.mig_profile, it) for run in runs for it in run.placements]
        if resource.kind != "gpus":
            return sum(it.cpu_milli if resource.kind == "cpus" else it.memory_mib for _, it in members)
        return sum(
            it.milli_per_gpu
            for profile, it in members
            for uuid in it.gpus
            if _counts(resource, self.gpus.get(uuid), profile)
        )

    def _overlaps(self, run, window):
        start_s = max(run.started_s, self.now_s)
        return start_s < window.end_s and window.start_s < start_s + run.request.limit_s


def _usage(runs):
    used, owners = Counter(), defaultdict(set)
    for run in runs:
        for placement in run.placements:
            used[placement.node, "cpu"] += placement.cpu_milli
            used[placement.node, "memory"] += placement.memory_mib
            for uuid in placement.gpus:
                used[uuid] += placement.milli_per_gpu
                owners[uuid].add(run.request.project)
    return used, owners


def _node_suits(shape, node):
    return (
        node.open
        and node.simulated == shape.simulated
        and (shape.clusters is None or node.cluster in shape.clusters)
        and not (node.pods and shape.gpu_milli % 1000)
        and shape.storages <= node.storages
        and (node.runs_containers or not shape.needs_container)
        and (node.cuda or ()) >= (shape.cuda or ())
        and (node.driver or ()) >= (shape.driver or ())
    )


def _gpu_suits(shape, gpu):
    return (
        gpu.usable
        and gpu.mig_profile == shape.mig_profile
        and (shape.gpu_models is None or gpu.model in shape.gpu_models)
        and (gpu.memory_mib or 0) >= shape.gpu_memory_mib
    )


def _counts(resource, gpu, profile):
    return profile == resource.mig_profile and (resource.models is None or not gpu or gpu.model in resource.models)


def _domain(node, shape):
    name = "any" if shape.within == "cluster" else getattr(node, shape.within)
    return (node.cluster, node.pods, name) if name else None


def _uuids(holder):
    return {uuid for placement in holder.placements for uuid in placement.gpus}


def _end_s(run):
    return run.started_s + run.request.limit_s


def _outranks(run, other):
    return run.request.priority > other.request.priority
