"""The tool with which an agent asks a person."""

from typing import Annotated

from pydantic import Field

from outpost_temporal.domain.approvals import MAX_OPTION, MAX_OPTIONS, MAX_QUESTION
from outpost_temporal.domain.errors import ToolError
from outpost_temporal.harness.tool import Traits
from outpost_temporal.harness.tools._builtin import BuiltinTool

_Option = Annotated[str, Field(min_length=1, max_length=MAX_OPTION)]


async def _ask_user(
    question: Annotated[str, Field(min_length=1, max_length=MAX_QUESTION)],
    options: Annotated[
        list[_Option] | None, Field(max_length=MAX_OPTIONS, description="Answers to choose from")
    ] = None,
) -> str:
    """Ask the person who gave you the task, and wait for the answer. That may take hours.

    Ask only what you cannot find out yourself, and what would be costly to guess wrong.
    """
    raise ToolError("Only a dispatch has a person to ask.")  # There, the workflow gets the answer.


ask_user = BuiltinTool(_ask_user, Traits(read_only=True))
