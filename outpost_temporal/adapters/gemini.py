"""Gemini CLI, over ACP."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from outpost_temporal.adapters.acp import Acp
from outpost_temporal.adapters.acp_dialect import Dialect, Json, ToolUse, reported_tokens, shell
from outpost_temporal.adapters.asking import Oversight
from outpost_temporal.adapters.contract import Auth, Command, ModelApi, Turn
from outpost_temporal.adapters.releases import GEMINI
from outpost_temporal.domain.usage import Tokens

_ASKED = {
    "run_shell_command": "shell",
    "write_file": "write_file",
    "replace": "edit_file",
    "read_file": "read_file",
    "web_fetch": "web_fetch",
    "google_web_search": "web_search",
}
_NOT_ASKED = {
    "list_directory": "list_files",
    "glob": "list_files",
    "grep_search": "search",
    "activate_skill": "load_skill",
}
"""A request about these would name no paths, and none comes for a skill that is built in."""
_NEEDS_A_USER = ("ask_user", "enter_plan_mode")
_FETCHES_THROUGH_GOOGLE = ("google_web_search", "web_fetch")
_NO_BACKGROUND = (
    "Do not use is_background: such a job would be cut short at your answer, so the call is denied.\n"
)


class _Dialect(Dialect):
    closes_replies = True  # When it gives up on a broken stream, the stop reason is still `end_turn`.
    forgets_prompts = True

    def describe(self, call: Json) -> ToolUse:
        """It sends no input. A call's id begins with the tool's name, and a command is the title."""
        if call.get("kind") == "execute" and "title" in call:  # One that it refuses by itself has none.
            details = [part.get("content", {}).get("text", "") for part in call.get("content") or ()]
            directory = re.match(r"\[in (.*?)\]( |$)", "".join(details[:1]))
            return shell(call["title"], directory and directory[1])
        use = super().describe(call)
        tool, is_named, _ = call["toolCallId"].partition("__")
        return dataclasses.replace(use, names=[(_ASKED | _NOT_ASKED).get(tool, tool)]) if is_named else use

    def tokens(self, usage: Json) -> Tokens:
        return reported_tokens(usage).plus(Tokens(output=usage.get("thoughtTokens") or 0))


class GeminiCli(Acp):
    executable = "gemini"
    _npm_release = GEMINI
    _dialect = _Dialect()
    oversight = Oversight(seen=tuple(_ASKED.values()), unseen=("list_files", "search", "load_skill"))
    api = ModelApi("gemini", "https://generativelanguage.googleapis.com")
    can_log_in = False
    key_variables: ClassVar[Mapping[Auth, str]] = {"api_key": "GEMINI_API_KEY"}
    home_variable = "GEMINI_CLI_HOME"
    # The folder is named after the workspace. The files beside `chats` would tie it to that workspace's whole path.
    conversation_paths = (".gemini/tmp/workspace/chats",)

    def request(self, turn: Turn) -> Command:
        environment = {
            "GEMINI_API_KEY": turn.key or "keyless",
            # This is always set, since a repository's `.gemini/.env` fills in what is not.
            "GOOGLE_GEMINI_BASE_URL": self.options.base_url or self.api.url,
            "GEMINI_CLI_TRUST_WORKSPACE": json.dumps(self.obeys_repository(turn)),
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }
        return self.command(["--acp", *([f"--model={self.model.name}"] if self.model else [])], environment)

    def home_files(self, turn: Turn) -> Mapping[str, str]:
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "advanced": {"ignoreLocalEnv": True},
        }
        off = [*_NEEDS_A_USER, *(_FETCHES_THROUGH_GOOGLE if turn.egress else ())]
        if self.options.permissions:  # A subagent's calls do not reach the client.
            # Without a pattern, it would run the commands that it takes to be harmless, such as `cat`, unasked.
            policy = _rule("ask_user", list(_ASKED), 900, argsPattern=".") + _rule(
                "allow", list(_NOT_ASKED), 900
            )
            policy += _rule("deny", [*off, "invoke_agent"], 999)
        else:
            policy = _rule("allow", ["*"], 900) + _rule("deny", off, 999)
        policy += _rule("deny", ["run_shell_command"], 999, argsPattern='"is_background":true')
        return {
            ".gemini/settings.json": json.dumps(settings),
            ".gemini/policies/outpost.toml": policy,
            ".gemini/GEMINI.md": _NO_BACKGROUND,
        }


def _rule(decision: str, tools: Sequence[str], priority: int, **more: str) -> str:
    keys = {"toolName": tools, "decision": decision, "priority": priority, **more}
    return "[[rule]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
