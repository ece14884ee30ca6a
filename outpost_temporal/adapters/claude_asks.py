"""Claude Code's `can_use_tool` requests, by which it asks both for permission and for answers."""

import json
from collections.abc import Sequence
from typing import Any

from outpost_temporal.adapters.asking import (
    Oversight,
    PermissionRequest,
    QuestionRequest,
    question_with_choices,
)

Json = dict[str, Any]

QUESTION_TOOL = "AskUserQuestion"
ASK_ABOUT_ALL = json.dumps({"permissions": {"ask": ["*"]}})
"""Settings without which it would run what it takes to be harmless, such as `cat`, unasked."""
UNJUDGED_TOOLS = ("Grep", "Glob", "Workflow", "Monitor", "EnterWorktree")
"""Switched off under `permissions`. A search reads every file under its folder, a workflow or a monitor can outlast
the stdin on which it would ask, and a worktree has the repository's files under other paths.
"""

_FILE_TOOLS = {
    "Read": ("read_file", "file_path"),
    "Write": ("write_file", "file_path"),
    "Edit": ("edit_file", "file_path"),
    "NotebookEdit": ("edit_file", "notebook_path"),
}
"""For each, its name in rules and the parameter that holds its path."""
_OTHER_TOOLS = ("WebFetch", "WebSearch", "Agent", "Skill", "ToolSearch", "mcp__*")
OVERSIGHT = Oversight(seen=("shell", "read_file", "write_file", "edit_file", *_OTHER_TOOLS))


def ask_of(id: str, request: Json) -> PermissionRequest | QuestionRequest:
    tool, input, call_id = request["tool_name"], request["input"], request.get("tool_use_id")
    if tool == QUESTION_TOOL:
        return _questions(id, input, call_id)

    def reply(denial: str | None) -> str:
        if denial is None:
            return _response(id, behavior="allow", updatedInput=input)
        return _response(id, behavior="deny", message=denial)

    if tool == "Bash" and isinstance(command := input.get("command"), str):
        # The description is the model's own claim, and is worded anew each time.
        essence = {key: value for key, value in input.items() if key != "description"}
        return PermissionRequest(id, "shell", essence, reply, command=command, call_id=call_id)
    if tool in _FILE_TOOLS:
        name, parameter = _FILE_TOOLS[tool]
        return PermissionRequest(id, name, input, reply, paths=[input[parameter]], call_id=call_id)
    return PermissionRequest(id, tool, input, reply, call_id=call_id)


def _questions(id: str, input: Json, call_id: str | None) -> QuestionRequest:
    asked = input["questions"]

    def reply(answers: Sequence[str]) -> str:
        by_question = {each["question"]: answer for each, answer in zip(asked, answers, strict=True)}
        return _response(id, behavior="allow", updatedInput=input | {"answers": by_question})

    return QuestionRequest(id, [question_with_choices(each) for each in asked], reply, call_id)


def _response(id: str, **response: object) -> str:
    body = {"subtype": "success", "request_id": id, "response": response}
    return json.dumps({"type": "control_response", "response": body}) + "\n"
