"""The terms on which an agent may be started. They are the worker's, so they hold for every client."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, StrictBool

from outpost_temporal.domain.recorded import OR_LATER
from outpost_temporal.domain.values import Input, Positive, Seconds, Value

_RATE = re.compile(r"([1-9][0-9]{0,3}|10000)\s*/\s*([1-9][0-9]{0,2})?\s*(second|minute|hour|day)s?")
_UNIT_S = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}


def _check_rate(rate: str) -> str:
    if not _RATE.fullmatch(rate):
        raise ValueError('write it like "10/hour" or "3/5 minutes", with a count from 1 to 10000')
    return rate


class Policy(Input):
    recorded_defaults: ClassVar[Mapping[str, object]] = {"idempotency_ttl_s": 30 * 86_400, "on_limit": "wait"}

    requires_approval: StrictBool | None = None
    approval_expires_s: Seconds | None = None
    requires_idempotency_key: StrictBool = False
    idempotency_ttl_s: Seconds = 30 * 86_400
    rate_limit: Annotated[str, AfterValidator(_check_rate)] | None = None
    max_concurrent: Positive | None = None
    on_limit: Literal["wait", "refuse"] = "wait"

    @property
    def is_gated(self) -> bool:
        return bool(self.rate_limit or self.max_concurrent)

    @property
    def rate(self) -> tuple[int, float] | None:
        """How many starts, in any window of how many seconds."""
        match = _RATE.fullmatch(self.rate_limit or "")
        return (int(match[1]), int(match[2] or 1) * _UNIT_S[match[3]]) if match else None


class Audit(Value):
    """One decision. `by` is the person as they named themselves, or else the policy."""

    at: datetime
    policy: Annotated[
        Literal["evaluator", "approval", "idempotency", "rate_limit", "budget", "permission"], OR_LATER
    ]
    subject: str
    decision: Annotated[Literal["allowed", "denied", "delayed", "replayed"], OR_LATER]
    by: str | None = None
    reason: str | None = None
