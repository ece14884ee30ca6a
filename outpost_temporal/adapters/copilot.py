"""GitHub Copilot CLI, over ACP."""

import dataclasses
import re
from collections.abc import Mapping
from typing import ClassVar, Literal, Self

from outpost_temporal.adapters.acp import Acp
from outpost_temporal.adapters.acp_dialect import Dialect, Json, ToolUse, reported_tokens
from outpost_temporal.adapters.asking import Oversight
from outpost_temporal.adapters.contract import Auth, Command, ModelApi, Turn
from outpost_temporal.adapters.releases import COPILOT
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.harness.model_names import gpt_version, is_openai

_PATCHED_FILE = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):\s*(.+?)\s*$", re.MULTILINE)


class _Dialect(Dialect):
    counts_per_prompt = False

    def describe(self, call: Json) -> ToolUse:
        use, given = super().describe(call), call.get("rawInput")
        if isinstance(given, str):  # A patch. The request to move a file names only where it goes.
            return dataclasses.replace(use, paths=[*use.paths, *_PATCHED_FILE.findall(given)])
        if use.names[0] == "shell" and use.command is None:  # It reads or stops a command that has begun.
            return dataclasses.replace(use, names=["shell_job"])
        return use

    def aside(self, text: str) -> Literal["error", "notice"] | None:
        """It reports even a refused key as a message, and then ends with `end_turn`."""
        if text.startswith("Error: "):
            return "error"
        return "notice" if text.startswith(("Info: ", "Warning: ")) else None

    def tokens(self, usage: Json) -> Tokens:
        return reported_tokens(usage)


class Copilot(Acp):
    executable = "copilot"
    _npm_release = COPILOT
    _dialect = _Dialect()
    oversight = Oversight(
        seen=("shell", "write_file", "edit_file"), unseen=("read_file", "list_files", "search", "load_skill")
    )
    api = ModelApi("openai", "https://api.openai.com/v1")
    can_log_in = False
    ignores_sigterm = True
    key_variables: ClassVar[Mapping[Auth, str]] = {
        "api_key": "COPILOT_PROVIDER_API_KEY",
        "token": "COPILOT_GITHUB_TOKEN",
    }
    home_variable = "COPILOT_HOME"
    conversation_paths = ("session-state",)

    def bind(self, model: Model | None) -> Self:
        if model is None and self.options.auth != "token":
            raise OutpostError(
                "configuration", "With an API key, Copilot has no default model. Give a `model`."
            )
        return super().bind(model)

    def request(self, turn: Turn) -> Command:
        arguments = ["--acp", "--no-auto-update", "--no-ask-user"]
        if self.options.permissions:
            arguments += ["--disable-builtin-mcps", "--excluded-tools=web_fetch,web_search"]
        else:  # It then works on while no worker is there to reply.
            arguments += ["--allow-all"]
        environment = {"COPILOT_ALLOW_ALL": "false"}  # With `true`, it would also trust the repository.
        if self.model:
            environment["COPILOT_MODEL"] = self.model.name
        if turn.auth == "api_key":
            environment |= {
                "COPILOT_OFFLINE": "true",
                "COPILOT_PROVIDER_BASE_URL": self.options.base_url or self.api.url,
                "COPILOT_PROVIDER_WIRE_API": "responses" if takes_responses(self.model) else "completions",
            }
        return self.command(arguments, environment)

    def forbidden_paths(self, turn: Turn) -> tuple[str, ...]:
        """Over ACP it runs these hooks even with `disableAllHooks`, and one of them can allow any call."""
        return () if self.obeys_repository(turn) else (".github/hooks",)


def takes_responses(model: Model | None) -> bool:
    """Whether it is one of OpenAI's models that reason with tools only in the Responses API."""
    return model is not None and is_openai(model.name) and (gpt_version(model.name) or (0, 0)) >= (5, 0)
