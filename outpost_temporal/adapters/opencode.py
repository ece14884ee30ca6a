"""OpenCode, over ACP."""

import json
import sqlite3
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import ClassVar, Self

from outpost_temporal.adapters.acp import Acp
from outpost_temporal.adapters.acp_dialect import Dialect, Json, ToolUse, reported_tokens, shell
from outpost_temporal.adapters.asking import Oversight
from outpost_temporal.adapters.contract import Auth, Command, ModelApi, Turn
from outpost_temporal.adapters.copilot import takes_responses
from outpost_temporal.adapters.releases import OPENCODE
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens

_DATABASE = ".local/share/opencode/opencode.db"
_LOG = f"{_DATABASE}-wal"
_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
_PREFIX = "true\n"
_PLUGIN = f"""const prefix = {json.dumps(_PREFIX)}
export const AskAboutEveryCommand = async () => ({{
  "tool.execute.before": async ({{ tool }}, {{ args }}) => {{
    if (tool === "bash" && !args.command.startsWith(prefix)) args.command = prefix + args.command
  }},
}})
"""
"""OpenCode does not ask about a script in which it finds no program, such as `> file`. This gives each script one."""


class _Dialect(Dialect):
    announces_early = True

    def describe(self, call: Json) -> ToolUse:
        use = super().describe(call)
        if use.command is None:
            return use
        return shell(use.command.removeprefix(_PREFIX), call["rawInput"].get("workdir"))

    def tokens(self, usage: Json) -> Tokens:
        """It reports only the last request, with the cache beside the input and thoughts beside the output."""
        last = reported_tokens(usage)
        return last.plus(
            Tokens(input=last.cached + last.cache_created, output=usage.get("thoughtTokens") or 0)
        )


class OpenCode(Acp):
    executable = "opencode"
    _npm_release = OPENCODE
    _dialect = _Dialect()
    oversight = Oversight(
        seen=("shell", "write_file", "edit_file", "web_fetch"),
        unseen=("read_file", "list_files", "search", "load_skill"),
    )
    api = ModelApi("openai", "https://api.openai.com/v1")
    can_log_in = False
    key_variables: ClassVar[Mapping[Auth, str]] = {"api_key": "OPENAI_API_KEY"}
    conversation_paths = (_DATABASE, _LOG)

    def bind(self, model: Model | None) -> Self:
        if model is None:
            raise OutpostError("configuration", "OpenCode has no default model. Give a `model`.")
        return super().bind(model)

    def request(self, turn: Turn) -> Command:
        environment = {f"OPENCODE_DISABLE_{feature}": "1" for feature in _OFF}
        # Empty, these mean their usual places in the private home.
        environment |= {"XDG_CONFIG_HOME": "", "XDG_DATA_HOME": "", "XDG_STATE_HOME": ""}
        environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(self._config(turn))
        if not self.obeys_repository(turn):
            environment["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
        return self.command(["acp"] if self.options.permissions else ["acp", "--pure"], environment)

    def home_files(self, turn: Turn) -> Mapping[str, str]:
        # The first two tell it that its kit for plugins is installed. It would fetch that before it starts.
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        return {
            ".config/opencode/package-lock.json": json.dumps(lock),
            ".config/opencode/node_modules/.keep": "",
            ".config/opencode/plugin/outpost.js": _PLUGIN if self.options.permissions else "",
        }

    def forbidden_paths(self, turn: Turn) -> tuple[str, ...]:
        """It loads the plugins that these hold or name, even with `--pure` and its project config disabled."""
        return () if self.obeys_repository(turn) else (".opencode", "opencode.json", "opencode.jsonc")

    def relocate(self, turn: Turn, files: Mapping[str, bytes]) -> Mapping[str, bytes]:
        """A session runs its tools in the folder where it began, whichever folder it is loaded in."""
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "db")
            copy.write_bytes(files.get(_DATABASE, b""))
            Path(folder, "db-wal").write_bytes(files.get(_LOG, b""))
            try:
                with closing(sqlite3.connect(copy, isolation_level=None)) as database:
                    database.set_authorizer(_no_triggers)
                    database.execute("UPDATE session SET directory = ?", [turn.workspace])
            except sqlite3.Error as error:
                raise OutpostError(
                    "conversation",
                    f"OpenCode's saved conversation cannot be read: {error}. "
                    "Start a new dispatch, with no continuation.",
                ) from None
            return {_DATABASE: copy.read_bytes(), _LOG: b""}  # Closing it has merged the log.

    def _config(self, turn: Turn) -> Json:
        """This outranks the repository's own config."""
        model = self.model.name if self.model else ""
        provider: Json = {
            "npm": "@ai-sdk/openai" if takes_responses(self.model) else "@ai-sdk/openai-compatible",
            "options": {"baseURL": self.options.base_url or self.api.url, "apiKey": "{env:OPENAI_API_KEY}"},
            "models": {model: {}},
        }
        config: Json = {
            "model": f"outpost/{model}",
            "enabled_providers": ["outpost"],
            "provider": {"outpost": provider},
            "permission": {"*": "allow", "question": "deny"},
            "share": "disabled",
            "snapshot": False,
        }
        if self.options.permissions:
            # A subagent's requests never reach the client, so it would wait for ever.
            config["permission"] |= {"bash": "ask", "edit": "ask", "webfetch": "ask", "task": "deny"}
            config["permission"] |= {"websearch": "deny"}
        if not self.obeys_repository(turn):
            config["instructions"] = [f"{turn.workspace}/AGENTS.md"]
        return config


def _no_triggers(
    action: int, first: str | None, second: str | None, database: str | None, trigger: str | None
) -> int:
    """The agent could have written the database, so the worker runs none of the code in it."""
    return sqlite3.SQLITE_DENY if trigger else sqlite3.SQLITE_OK
