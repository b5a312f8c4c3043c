"""The Python SDK of GPUyard. The names exported here are its whole public surface."""

from gpuyard._advice import Advice, Efficiency, Evidence, Failure, ResourceUse
from gpuyard._batch import Task
from gpuyard._budgets import Budget, LimitRequest
from gpuyard._client import Client
from gpuyard._clusters import Cluster, ClusterProblem, Enrolment, Move
from gpuyard._errors import (
    ApiError,
    AuthenticationError,
    ConfigError,
    FileError,
    GPUyardError,
    NotFoundError,
    RateLimitError,
    UnavailableError,
    WaitTimeoutError,
)
from gpuyard._forward import Forward
from gpuyard._governing import AuditRecord, AuditVerdict, Member
from gpuyard._inside import report_checkpoint, report_progress
from gpuyard._isolation import EgressPolicy, Isolation
from gpuyard._ledger import Correction, Rate, Statement, StatementLine
from gpuyard._node_pools import NodePool, PoolNode, ProviderProblem, ScalingDecision
from gpuyard._reach import CommandResult
from gpuyard._records import (
    Event,
    Forecast,
    Gpu,
    Holding,
    Job,
    LogLine,
    Maintenance,
    Node,
    Output,
    Policy,
    Project,
    Queue,
    Quota,
    Quote,
    QuotedCost,
    QuoteOption,
    Reservation,
    Secret,
    Standing,
    Suggestion,
    TimeRange,
    Usage,
    User,
    Volume,
    VolumeFile,
)
from gpuyard._reports import CostReport, CostSum
from gpuyard._services import Replica, Revision, Service
from gpuyard._templates import Template
from gpuyard._tokens import NewServiceAccount, ServiceAccount, Token
from gpuyard._volumes import DataSet
from gpuyard._watching import Alert, AlertRule, IdleJob, IdlePolicy, IdleSavings

__version__ = "0.2.0"

__all__ = [
    "Advice",
    "Alert",
    "AlertRule",
    "ApiError",
    "AuditRecord",
    "AuditVerdict",
    "AuthenticationError",
    "Budget",
    "Client",
    "Cluster",
    "ClusterProblem",
    "CommandResult",
    "ConfigError",
    "Correction",
    "CostReport",
    "CostSum",
    "DataSet",
    "Efficiency",
    "EgressPolicy",
    "Enrolment",
    "Event",
    "Evidence",
    "Failure",
    "FileError",
    "Forecast",
    "Forward",
    "GPUyardError",
    "Gpu",
    "Holding",
    "IdleJob",
    "IdlePolicy",
    "IdleSavings",
    "Isolation",
    "Job",
    "LimitRequest",
    "LogLine",
    "Maintenance",
    "Member",
    "Move",
    "NewServiceAccount",
    "Node",
    "NodePool",
    "NotFoundError",
    "Output",
    "Policy",
    "PoolNode",
    "Project",
    "ProviderProblem",
    "Queue",
    "Quota",
    "Quote",
    "QuoteOption",
    "QuotedCost",
    "Rate",
    "RateLimitError",
    "Replica",
    "Reservation",
    "ResourceUse",
    "Revision",
    "ScalingDecision",
    "Secret",
    "Service",
    "ServiceAccount",
    "Standing",
    "Statement",
    "StatementLine",
    "Suggestion",
    "Task",
    "Template",
    "TimeRange",
    "Token",
    "UnavailableError",
    "Usage",
    "User",
    "Volume",
    "VolumeFile",
    "WaitTimeoutError",
    "report_checkpoint",
    "report_progress",
]
