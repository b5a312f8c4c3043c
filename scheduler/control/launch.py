"""What a node is told about a member that it is to run."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from cryptography.fernet import InvalidToken
from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from agents.protocol import Checkpoint, Ending, Gang, HealthCheck, Launch, MemberReport, Phase, RegistryLogin
from projects.authority import authority_pem
from projects.errors import Invalid
from projects.queries import secret_values
from projects.sql.reads import prepared
from scheduler.control import registries
from scheduler.control.attempts import Change
from scheduler.control.egress import unguarded_members
from scheduler.control.gangs import Unreachable, gang_of
from scheduler.control.launchers import Kit, Seat, kit_for, kit_for_one_node, notebook_command
from scheduler.control.spending import grace_periods
from scheduler.gateway.endpoints import open_endpoint
from scheduler.gateway.keys import notebook_token
from scheduler.idle.queries import checkpoint_folder, restart_reason
from scheduler.inventory.models import Agent
from scheduler.inventory.reach import storages_of
from scheduler.isolation.queries import isolation, registry_fault
from scheduler.isolation.sealing import sealing_key
from scheduler.jobs.frames import frame_variables, frames_of_task
from scheduler.jobs.models import Claim, Job, Member
from scheduler.jobs.spec import JobSpec, parse_spec
from scheduler.jobs.tokens import key_for, token_for
from scheduler.volumes.mounts import CannotMount, mounts_for

log = logging.getLogger(__name__)


class _CannotLaunch(Exception):
    pass


def launches_for(agent: Agent, member_ids: Sequence[int], server_url: str) -> tuple[dict[int, Launch], list[Change]]:
    """The launches, and a failure for each member whose secret or volume has gone since it was submitted."""
    launches: dict[int, Launch] = {}
    failures: list[Change] = []
    if not member_ids:
        return launches, failures
    checkpoint_root = next((storage.path for storage in storages_of(agent)), None)
    members = _launchable(list(member_ids))
    gpus: dict[int, list[str]] = defaultdict(list)
    for member_id, uuid in _claimed_by(list(member_ids)):
        gpus[member_id].append(uuid)
    graces = grace_periods((member.attempt.job for member in members), timezone.now())
    allowed = isolation().registries
    for member in members:
        try:
            grace_s = graces[member.attempt.job_id]
            launches[member.pk] = _launch(member, gpus[member.pk], checkpoint_root, server_url, grace_s, allowed)
        except (_CannotLaunch, CannotMount) as cause:
            report = MemberReport(id=member.pk, phase=Phase.EXITED, ending=Ending.START_FAILED, detail=str(cause))
            failures.append(Change(member.attempt.job_id, member.attempt_id, report, timezone.now()))
    return launches, failures


@prepared
def _launchable(member_ids: list[int]) -> QuerySet[Member]:
    unguarded = unguarded_members().filter(pk__in=member_ids)  # The tick stops these.
    members = Member.objects.filter(pk__in=member_ids).exclude(pk__in=unguarded)
    return members.select_related(
        "attempt__task__revision",
        "attempt__task__resumption",
        "attempt__job__project",
        "attempt__job__budget",
        "attempt__storage",
    )


@prepared
def _claimed_by(member_ids: list[int]) -> QuerySet[Claim, tuple[int, str]]:
    return Claim.objects.filter(member__in=member_ids).values_list("member", "device__uuid")


def _launch(
    member: Member, gpus: list[str], checkpoint_root: str | None, server_url: str, grace_s: float, allowed: list[str]
) -> Launch:
    attempt, job = member.attempt, member.attempt.job
    program = attempt.task.revision or job
    try:
        spec = parse_spec(program.spec)
    except Invalid as fault:  # As after an upgrade with stricter rules. It must not fail its node's whole sync.
        raise _CannotLaunch(f"Its job file is no longer valid. {fault}"[:2_000]) from None
    if not job.simulated and (refusal := registry_fault(program.image, allowed)):
        raise _CannotLaunch(refusal[:2_000])
    gang, kit = _gang_and_kit(member, spec, len(gpus))
    if port := spec.served_port if member.rank == 0 else None:
        open_endpoint(member, ready=not spec.serves)
    notebook = spec.scenario == "notebook" and not job.simulated
    tokens = {"GPUYARD_TOKEN": token_for(attempt)} | ({"JUPYTER_TOKEN": notebook_token(job.pk)} if notebook else {})
    return Launch(
        job_id=job.pk,
        attempt=attempt.number,
        rank=member.rank,
        project=job.project.slug,
        uid=job.project.uid,
        gid=job.project.uid,
        image=program.image,
        registry_login=None if job.simulated else _registry_login(job, program.image),
        registries=allowed,
        setup=spec.setup,
        command=notebook_command(spec.command) if notebook else spec.command,
        env=kit.variables | spec.env | _identity_variables(member, spec, server_url),
        secrets={} if job.simulated else kit.secrets | _secrets(member, spec) | tokens,
        mounts=mounts_for(member, spec.volumes),
        sealing_key="" if job.simulated else sealing_key(member),
        checkpoint=Checkpoint(
            root=attempt.storage.path if attempt.storage else checkpoint_root,
            path=f"checkpoints/{job.project.slug}/{checkpoint_folder(attempt.task)}",
        ),
        has_upload=program.upload_id is not None or (notebook and attempt.number > 1),
        gpus=gpus,
        cpu_milli=member.cpu_milli,
        memory_mib=member.memory_mib,
        max_processes=settings.GPUYARD_MAX_PROCESSES,
        time_left_s=max(0, (attempt.deadline - timezone.now()).total_seconds()),
        grace_s=grace_s,
        max_output_bytes=settings.GPUYARD_MAX_OUTPUT_BYTES,
        max_output_files=settings.GPUYARD_MAX_OUTPUT_FILES,
        simulate_s=spec.simulate,
        gang=gang,
        health=HealthCheck(path=spec.service_or_default.health) if job.is_service and member.rank == 0 else None,
        port=port,
        keep_changes=notebook,
        authority=authority_pem() if server_url.startswith("https://") and not job.simulated else "",
    )


def _gang_and_kit(member: Member, spec: JobSpec, gpus: int) -> tuple[Gang | None, Kit]:
    if spec.resources.nodes == 1 or spec.simulate is not None:
        return None, kit_for_one_node(spec.framework, gpus)
    try:
        gang = gang_of(member.attempt, member.rank)
    except Unreachable as cause:
        if spec.framework:
            raise _CannotLaunch(str(cause)) from None
        return None, Kit()  # It may need no network.
    seat = Seat(gang, member.rank, gpus, member.cpu_milli, member.memory_mib, key_for(member.attempt))
    kit = kit_for(spec.framework, seat)
    return gang.model_copy(update={"files": kit.files}), kit


def _identity_variables(member: Member, spec: JobSpec, server_url: str) -> dict[str, str]:
    attempt = member.attempt
    variables = {
        "GPUYARD_URL": server_url.rstrip("/"),
        "GPUYARD_JOB_ID": str(attempt.job_id),
        "GPUYARD_ATTEMPT": str(attempt.number),
        "GPUYARD_ARRAY_INDEX": str(attempt.task.index or 0),
        "GPUYARD_NODE_RANK": str(member.rank),
        "GPUYARD_NODES": str(spec.resources.nodes),
    }
    if spec.frames:
        variables |= frame_variables(frames_of_task(spec.frames, spec.frames_per_task, attempt.task.index or 0))
    if revision := attempt.task.revision:
        variables |= {"GPUYARD_REPLICA": str(attempt.task.index), "GPUYARD_REVISION": str(revision.number)}
    if attempt.number > 1:
        variables["GPUYARD_RESTART_REASON"] = restart_reason(attempt)
    if 0 < spec.resources.gpus < 1:
        variables["GPUYARD_GPU_SHARE"] = f"{spec.resources.gpus:g}"
    return variables | ({"GPUYARD_IMAGE_REQUESTED": "1"} if spec.image else {})


def _secrets(member: Member, spec: JobSpec) -> dict[str, str]:
    try:
        values = secret_values(member.attempt.job.project, spec.secrets)
    except InvalidToken:
        log.error("A secret of %s was encrypted with a key that GPUYARD_ENCRYPTION_KEYS lacks", member.attempt.job)
        raise _CannotLaunch("The server no longer has the key to one of its secrets. Set the secrets again.") from None
    if missing := [name for name in spec.secrets if name not in values]:
        raise _CannotLaunch(f"The secret {missing[0]} has been deleted. Set it again.")
    return values


def _registry_login(job: Job, image: str) -> RegistryLogin | None:
    try:
        config = secret_values(job.project, [registries.SECRET]).get(registries.SECRET)
        return registries.login_for(image, config) if config else None
    except InvalidToken:
        raise _CannotLaunch(f"The server no longer has the key to {registries.SECRET}. Set it again.") from None
    except ValueError as error:
        raise _CannotLaunch(str(error)) from None
