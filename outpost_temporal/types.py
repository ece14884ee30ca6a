"""The types that results, statuses and arguments are made of, for your own annotations."""

from typing import TYPE_CHECKING

from outpost_temporal.lazy import import_on_use

if TYPE_CHECKING:
    from outpost_temporal.agents.agent import Evaluator, PolicyOptions
    from outpost_temporal.agents.cli_tool import CliToolOptions
    from outpost_temporal.domain.approvals import Approval, PendingQuestion
    from outpost_temporal.domain.model import Cache, Effort
    from outpost_temporal.domain.notices import NoticeKind
    from outpost_temporal.domain.outcome import ChangedFile, Check, Code, Commit, Failure
    from outpost_temporal.domain.plan import FallbackCause, RecordedLimits
    from outpost_temporal.domain.plan_steps import PlanStep, StepStatus
    from outpost_temporal.domain.policy import Audit, Policy
    from outpost_temporal.domain.pull_request import PullRequestResult, PullRequestStatus
    from outpost_temporal.domain.receiver import Notify
    from outpost_temporal.domain.request import Options, Response
    from outpost_temporal.domain.result import Phase, Refusal
    from outpost_temporal.domain.steering import Delivery, Steering
    from outpost_temporal.domain.waits import Waiting
    from outpost_temporal.host.observers import Observer
    from outpost_temporal.wire.arguments import RequestOptions
    from outpost_temporal.workflow import _Options as DispatchOptions
    from outpost_temporal.workspace.repository import Issues

__all__ = [
    "Approval",
    "Audit",
    "Cache",
    "ChangedFile",
    "Check",
    "CliToolOptions",
    "Code",
    "Commit",
    "Delivery",
    "DispatchOptions",
    "Effort",
    "Evaluator",
    "Failure",
    "FallbackCause",
    "Issues",
    "NoticeKind",
    "Notify",
    "Observer",
    "Options",
    "PendingQuestion",
    "Phase",
    "PlanStep",
    "Policy",
    "PolicyOptions",
    "PullRequestResult",
    "PullRequestStatus",
    "RecordedLimits",
    "Refusal",
    "RequestOptions",
    "Response",
    "Steering",
    "StepStatus",
    "Waiting",
]

if not TYPE_CHECKING:
    __getattr__ = import_on_use(__name__)
