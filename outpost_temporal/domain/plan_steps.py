"""The plan that an agent keeps with `update_plan`, for the people who watch it."""

from typing import Annotated, Literal

from outpost_temporal.domain.recorded import OR_LATER
from outpost_temporal.domain.values import Value

StepStatus = Literal["pending", "in_progress", "completed"]


class PlanStep(Value):
    step: str
    status: Annotated[StepStatus, OR_LATER] = "pending"

    @property
    def box(self) -> str:
        """The status as a checklist shows it."""
        return {"completed": "[x]", "in_progress": "[>]"}.get(self.status, "[ ]")
