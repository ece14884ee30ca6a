"""The tool with which an agent shows its plan."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from outpost_temporal.domain.plan_steps import PlanStep, StepStatus
from outpost_temporal.domain.text import line
from outpost_temporal.harness.tool import RichResult, ToolContext, Traits
from outpost_temporal.harness.tools._builtin import BuiltinTool


class _Step(BaseModel):
    step: Annotated[str, Field(min_length=1, description="A few words")]
    status: StepStatus = "pending"


_StepOrText = Annotated[
    _Step, BeforeValidator(lambda step: {"step": step} if isinstance(step, str) else step)
]


async def _update_plan(
    context: ToolContext, steps: Annotated[list[_StepOrText], Field(max_length=25)]
) -> str:
    """Show your plan to the people who watch. Use it for work of three steps or more.

    Send the whole list each time that a step begins or ends. Mark a step completed only once it works.
    """
    done = sum(step.status == "completed" for step in steps)
    result = RichResult(f"The plan is shown, with {done} of {len(steps)} steps completed.")
    result.plan = tuple(
        PlanStep(step=line(context.sandbox.mask(each.step)), status=each.status) for each in steps
    )
    return result


update_plan = BuiltinTool(_update_plan, Traits(read_only=True))
