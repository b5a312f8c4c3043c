"""Django looks for the app's models here; each lives beside the code that uses it."""

from scheduler.alerts.models import Alert, AlertRule
from scheduler.budgets.models import Budget, BudgetWarning, LimitRequest
from scheduler.clusters.models import Move
from scheduler.control.models import Heartbeat, Memory
from scheduler.costs.models import StoredData, Survey
from scheduler.gateway.models import BrowserPort, Endpoint
from scheduler.idle.models import IdlePolicy, IdleWatch, Resumption
from scheduler.inventory.models import Agent, Cluster, Device, EnrolmentToken, Node, Recut, RollingDrain
from scheduler.isolation.models import EgressPolicy, Isolation
from scheduler.jobs.models import Attempt, Claim, Job, JobEvent, JobLog, LogChunk, Member, Output, Queue, Task, Upload
from scheduler.jobs.remains import DeletedJob, DiscardedFile
from scheduler.scaling.models import Decision, Machine, NodePool
from scheduler.serving.models import Replica, Revision, Service
from scheduler.sharing.models import Maintenance, PoolPolicy, Quota, Reservation, Share
from scheduler.telemetry.models import MemberSample, MemberSummary, NodeSample, SampleMark

__all__ = [
    "Agent",
    "Alert",
    "AlertRule",
    "Attempt",
    "BrowserPort",
    "Budget",
    "BudgetWarning",
    "Claim",
    "Cluster",
    "Decision",
    "DeletedJob",
    "Device",
    "DiscardedFile",
    "EgressPolicy",
    "Endpoint",
    "EnrolmentToken",
    "Heartbeat",
    "IdlePolicy",
    "IdleWatch",
    "Isolation",
    "Job",
    "JobEvent",
    "JobLog",
    "LimitRequest",
    "LogChunk",
    "Machine",
    "Maintenance",
    "Member",
    "MemberSample",
    "MemberSummary",
    "Memory",
    "Move",
    "Node",
    "NodePool",
    "NodeSample",
    "Output",
    "PoolPolicy",
    "Queue",
    "Quota",
    "Recut",
    "Replica",
    "Reservation",
    "Resumption",
    "Revision",
    "RollingDrain",
    "SampleMark",
    "Service",
    "Share",
    "StoredData",
    "Survey",
    "Task",
    "Upload",
]
