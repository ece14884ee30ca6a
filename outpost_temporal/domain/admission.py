"""What must be settled before an agent starts, and how far that has come."""

from typing import Literal

from pydantic import BaseModel

from outpost_temporal.domain.approvals import Approval
from outpost_temporal.domain.policy import Policy


class Admission(BaseModel):
    subject: str
    policy: Policy
    gate: str
    """Whose rate and concurrency it counts towards."""
    key: str | None = None
    fingerprint: str = ""
    approval: Approval | None = None
    suffix: str = ""
    """Tells a tool call's claims from its dispatch's."""
    stage: Literal["key", "approval", "gate"] = "key"
    delayed: str | None = None
