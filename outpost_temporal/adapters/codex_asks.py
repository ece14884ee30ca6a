"""The requests by which Codex asks for permission and for answers."""

import json
import shlex
from collections.abc import Sequence
from typing import Any

from outpost_temporal.adapters.asking import (
    Oversight,
    PermissionRequest,
    QuestionRequest,
    question_with_choices,
)

Json = dict[str, Any]

OVERSIGHT = Oversight(seen=("shell", "write_file", "edit_file"), needs_private_home=True)
UNSEEN_FEATURES = ("view_image", "unified_exec_tty")
"""Switched off under `permissions`: Codex asks neither before it opens an image, nor before it types at a terminal."""
QUESTIONS_FEATURE = "default_mode_request_user_input"
QUESTIONS_HINT = (
    "You may ask the user with the tool request_user_input. If it is not listed, find it with tool_search."
)


def ask_of(
    request: Json, workspace: str, patches: dict[str, list[Json]]
) -> PermissionRequest | QuestionRequest | None:
    """None for a request of any other kind. `patches` has the changes of each file change that has begun."""
    id, params = json.dumps(request["id"]), request.get("params") or {}

    def reply(denial: str | None) -> str:
        if denial is None:
            return _result(request, decision="accept")
        return _explanation(params, denial) + _result(request, decision="decline")

    def answer(answers: Sequence[str]) -> str:
        pairs = zip(params["questions"], answers, strict=True)
        return _result(request, answers={each["id"]: {"answers": [text]} for each, text in pairs})

    call_id = params.get("itemId")
    match request["method"], params:
        case "item/commandExecution/requestApproval", {"command": str(wrapped), "cwd": cwd}:
            command = _script_in(wrapped)
            input: Json = {"command": command} | ({} if cwd == workspace else {"cwd": cwd})
            return PermissionRequest(id, "shell", input, reply, command, call_id=call_id)
        case "item/fileChange/requestApproval", {"itemId": str(item)} if changes := patches.get(item):
            tool, *others = sorted(
                {"write_file" if each["kind"]["type"] == "add" else "edit_file" for each in changes}
            )
            paths = [
                path for each in changes for path in (each["path"], each["kind"].get("move_path")) if path
            ]
            diffs = {each["path"]: each["kind"] | {"diff": each["diff"]} for each in changes}
            input = {"paths": paths, "changes": diffs}
            return PermissionRequest(id, tool, input, reply, paths=paths, also_as=others, call_id=call_id)
        case "item/tool/requestUserInput", {"questions": list(questions)}:
            return QuestionRequest(id, [question_with_choices(each) for each in questions], answer, call_id)
    return None


def _script_in(wrapped: str) -> str:
    """The model's command, which Codex shows as the argument of a shell."""
    match shlex.split(wrapped):
        case [_, "-c" | "-lc", script]:
            return script
    return wrapped


def _explanation(params: Json, denial: str) -> str:
    """A refusal has no room for a reason, so that is a message. With a text as its id, it cannot fail the turn."""
    steer = {
        "threadId": params["threadId"],
        "expectedTurnId": params["turnId"],
        "input": [{"type": "text", "text": f"On your rejected call: {denial}"}],
    }
    return json.dumps({"id": f"denial-{params['itemId']}", "method": "turn/steer", "params": steer}) + "\n"


def _result(request: Json, **result: object) -> str:
    return json.dumps({"id": request["id"], "result": result}) + "\n"
