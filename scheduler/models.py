"""Django looks for the app's models here; each lives beside the code that uses it."""

from scheduler.budgets.models import Budget, BudgetWarning, LimitRequest
from scheduler.control.models import Heartbeat, Memory
from scheduler.costs.models import StoredData, Survey
from scheduler.gateway.models import BrowserPort, Endpoint
from scheduler.inventory.models import Agent, Cluster, Device, EnrolmentToken, Node, Recut, RollingDrain
from scheduler.isolation.models import EgressPolicy, Isolation
from scheduler.jobs.models import Attempt, Claim, Job, JobEvent, JobLog, LogChunk, Member, Output, Queue, Task, Upload
from scheduler.serving.models import Replica, Revision, Service
from scheduler.sharing.models import Maintenance, PoolPolicy, Quota, Reservation, Share

__all__ = [
    "Agent",
    "Attempt",
    "BrowserPort",
    "Budget",
    "BudgetWarning",
    "Claim",
    "Cluster",
    "Device",
    "EgressPolicy",
    "Endpoint",
    "EnrolmentToken",
    "Heartbeat",
    "Isolation",
    "Job",
    "JobEvent",
    "JobLog",
    "LimitRequest",
    "LogChunk",
    "Maintenance",
    "Member",
    "Memory",
    "Node",
    "Output",
    "PoolPolicy",
    "Queue",
    "Quota",
    "Recut",
    "Replica",
    "Reservation",
    "Revision",
    "RollingDrain",
    "Service",
    "Share",
    "StoredData",
    "Survey",
    "Task",
    "Upload",
]
