"""Sends a pool's requests to its provider, one at a time. No transaction waits for the answer.

A machine's row comes first, and its request stays due until the answer is written. After a crash the provider therefore
hears the same request again, with the same id and token.
"""

import logging
from datetime import timedelta

from django.conf import settings
from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from projects import changes
from projects.actor import SYSTEM
from projects.authority import pin_options
from projects.crypto import decrypt, encrypt
from projects.errors import Refusal
from scheduler.control.lock import only_one
from scheduler.inventory.models import EnrolmentToken
from scheduler.inventory.services import create_enrolment_token
from scheduler.jobs.models import Member
from scheduler.scaling import machines
from scheduler.scaling.decisions import note
from scheduler.scaling.following import give_up
from scheduler.scaling.models import PRESENT, Joining, Machine, Mode, NodePool, Stage, Step
from scheduler.scaling.providers import Ask, ProviderFailed, provider_of

log = logging.getLogger(__name__)

_LOCKS = 0x7072_6F76 << 24
_TRIES_TO_ADD = 3


def pools_with_requests() -> list[int]:
    return list(_due().order_by().values_list("pool", flat=True).distinct())


def send_requests(pool_id: int) -> None:
    with only_one(_LOCKS + pool_id) as admitted:
        while admitted and (due := _due().filter(pool=pool_id).select_related("pool").order_by("due_at", "id").first()):
            failure = None
            try:
                provider = provider_of(due.pool)
                if ask := _begin(due):
                    provider(ask)
            except ProviderFailed as failed:
                failure = failed
            except (OperationalError, InterfaceError):
                raise  # Nothing can be written now, and the request stays due.
            except Exception as error:
                log.exception("The provider of the node pool %s could not be asked", due.pool)
                fix = str(error) if isinstance(error, Refusal) else "The chores worker's log has the cause."
                failure = ProviderFailed(f"GPUyard failed as it asked the provider ({type(error).__name__}).", fix)
            _finish(due, failure)


def _due() -> QuerySet[Machine]:
    now = timezone.now()
    awake = Q(pool__resting_until=None) | Q(pool__resting_until__lte=now)
    # A host that was given up may have come up at that very moment, and taken a job.
    empty = ~Exists(Member.objects.filter(node=OuterRef("node"), released=False))
    adding, removing = Q(awake, stage=Stage.ASKING, pool__mode=Mode.AUTOMATIC), Q(empty, stage=Stage.RELEASING)
    return Machine.objects.filter(adding | removing, ended_at=None, due_at__lte=now)


def _locked(due: Machine) -> tuple[NodePool, Machine] | None:
    """None if it has moved on meanwhile."""
    pool = machines.lock_pool(due.pool_id)
    machine = machines.live_machines(pool).filter(pk=due.pk, stage=due.stage).first() if pool else None
    return (pool, machine) if pool and machine else None


@transaction.atomic
def _begin(due: Machine) -> Ask | None:
    if not (found := _locked(due)):
        return None
    pool, machine = found
    adding, server = machine.stage == Stage.ASKING, settings.GPUYARD_PUBLIC_URL
    token = _token_for(pool, machine) if adding and pool.joining == Joining.ENROL else ""
    machine.sent_at = machine.sent_at or (timezone.now() if adding else None)
    machine.save()
    return Ask(
        id=f"{'add' if adding else 'remove'}-{machine.key}",
        action="add" if adding else "remove",
        pool=pool.name,
        cluster=pool.cluster.name,
        node=_name_for(pool, machine),
        size=_others_than(pool, machine) + adding,
        server=server,
        ca_fingerprint="".join(pin_options(server)[1:]),
        enrolment_token=token,
    )


def _others_than(pool: NodePool, machine: Machine) -> int:
    """Nodes that are yet to be removed count, or a provider that sets a size would remove one of its own choice.

    Those that never came to be do not, or it would make them.
    """
    asked = Q(stage__in=(Stage.COMING, *PRESENT)) | Q(stage=Stage.ASKING, sent_at__isnull=False)
    real = Q(node__isnull=False) | Q(arrived_at__isnull=False)
    return machines.live_machines(pool).filter(asked | Q(real, stage=Stage.RELEASING)).exclude(pk=machine.pk).count()


def _name_for(pool: NodePool, machine: Machine) -> str:
    """As the provider knows it, whatever name the host took."""
    if pool.joining == Joining.LABEL:
        return machine.name.removeprefix(f"{pool.cluster.name}.") if machine.node_id else ""
    return machine.name if pool.joining == Joining.POWER else f"{pool.name}-{machine.pk}"


def _token_for(pool: NodePool, machine: Machine) -> str:
    if not machine.ciphertext:
        machine.token, value = create_enrolment_token(actor=SYSTEM, cluster=pool.cluster)
        machine.ciphertext = encrypt(value)
    lasts = timedelta(seconds=settings.GPUYARD_PROVIDER_TIMEOUT_S + pool.arrive_within_s)
    EnrolmentToken.objects.filter(pk=machine.token_id or 0).update(expires_at=timezone.now() + lasts)
    return decrypt(machine.ciphertext)


@transaction.atomic
def _finish(due: Machine, failure: ProviderFailed | None) -> None:
    if not (found := _locked(due)):
        return
    pool, machine = found
    changes.announce(changes.POOL)
    if failure:
        machine.tries += 1
        (_failed_to_add if machine.stage == Stage.ASKING else _failed_to_remove)(pool, machine, failure)
    elif machine.stage == Stage.ASKING:
        machine.paid_from = machine.sent_at
        machines.move(machine, Stage.COMING)
    elif machine.node and not machine.node.retired:
        machines.move(machine, Stage.LEAVING)
    else:
        machines.has_gone(machine)


def _failed_to_add(pool: NodePool, machine: Machine, failure: ProviderFailed) -> None:
    machine.save()
    machines.note_failure(pool, failure.cause, failure.fix)
    note(pool, Step.FAIL, failure.cause, [machine.name])
    if machine.tries >= _TRIES_TO_ADD or pool.failures > _TRIES_TO_ADD:
        give_up(pool, machine, "The provider has failed too often.")
        machines.withdraw_unsent(pool, "The provider has failed too often.")


def _failed_to_remove(pool: NodePool, machine: Machine, failure: ProviderFailed) -> None:
    """It is never given up, as the node may still cost money."""
    if machine.fault != failure.cause:
        note(pool, Step.FAIL, failure.cause, [machine.name])
    machine.fault, machine.fix = failure.cause, f"{failure.fix} If the node has gone already, mark it as gone."
    machine.due_at = timezone.now() + machines.rest_after(machine.tries)
    machine.save()
