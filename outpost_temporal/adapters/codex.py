"""Codex, through the JSON-RPC lines of `codex app-server`."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar

from outpost_temporal.adapters import codex_asks
from outpost_temporal.adapters.contract import (
    Adapter,
    Auth,
    Command,
    Heard,
    LiveInput,
    ModelApi,
    Turn,
    decode,
)
from outpost_temporal.adapters.outages import in_codex_error
from outpost_temporal.adapters.releases import CODEX
from outpost_temporal.domain import diffs, events
from outpost_temporal.domain.usage import Tokens

Json = dict[str, Any]

_QUOTA = re.compile(r"hit your usage limit|quota exceeded", re.IGNORECASE)
_OFF = (
    "instant_interrupt",  # A steer would discard the reply in progress, and its usage.
    "unbounded_connection_retries",  # Its notices would keep a dead server from ever looking idle.
    "shell_snapshot",  # It would write the environment, with the key, to a file.
)
_ROUTINE = (
    "thread/",
    "turn/",
    "item/",
    "account/",
    "hook/",
    "mcpServer/",
    "serverRequest/",
    "remoteControl/",
)
_WARNINGS = ("warning", "configWarning", "deprecationNotice")
"""They are about how Outpost sets Codex up, so a user could do nothing about them."""
_INITIALIZE, _THREAD = 1, 2
_GIT_SWITCH = "GIT_CONFIG_NOSYSTEM"
"""Git refuses to start unless this is a boolean, and only the model's commands get one.

Codex itself runs `git status` outside its sandbox, which would start any filter that the model had put in `.git`.
"""


class Codex(Adapter):
    model_options = ("reasoning",)
    takes_instructions = resumable = forkable = requires_finished = requires_answer = True
    oversight = codex_asks.OVERSIGHT
    asks_questions = True
    key_variables: ClassVar[Mapping[Auth, str]] = {"api_key": "OPENAI_API_KEY", "token": "CODEX_ACCESS_TOKEN"}
    api = ModelApi("openai", "https://api.openai.com/v1")
    home_variable = "CODEX_HOME"
    conversation_paths = ("sessions",)
    _npm_release = CODEX

    def request(self, turn: Turn) -> Command:
        arguments = ["app-server", *(f"--disable={feature}" for feature in _OFF)]
        if not turn.metered:
            arguments += ["--disable=multi_agent"]
        if self.options.permissions:
            arguments += [f"--disable={feature}" for feature in codex_asks.UNSEEN_FEATURES]
        if self.options.questions:
            arguments += [f"--enable={codex_asks.QUESTIONS_FEATURE}"]
        environment = {self.key_variables[turn.auth]: turn.key or "keyless"} if turn.auth != "login" else {}
        hello: Json = {"clientInfo": {"name": "outpost", "version": "1"}}
        if not turn.isolated:
            environment[_GIT_SWITCH] = "git-runs-only-in-the-sandbox"
            hello["capabilities"] = {"experimentalApi": True}  # For `runtimeWorkspaceRoots`.
        return Command("codex", arguments, _call(_INITIALIZE, "initialize", **hello), environment)

    def home_files(self, turn: Turn) -> Mapping[str, str]:
        lines = [
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            "feedback.enabled = false",
            "features.plugins = false",
            "features.apps = false",
            f"shell_environment_policy.exclude = {json.dumps(list(self.key_variables.values()))}",
        ]
        if (
            turn.auth == "api_key"
        ):  # With its built-in provider, `app-server` reads no key from the environment.
            lines += [
                'model_provider = "outpost"',
                "[model_providers.outpost]",
                'name = "OpenAI API"',
                f"base_url = {json.dumps(self.options.base_url or self.api.url)}",
                'env_key = "OPENAI_API_KEY"',
                'wire_api = "responses"',
            ]
        return {"config.toml": "\n".join(lines) + "\n"}

    def live_input(self, turn: Turn) -> LiveInput:
        settings: Json = {
            "cwd": turn.workspace,
            "approvalPolicy": "untrusted" if self.options.permissions else "never",
            # Its own sandbox cannot start inside a container. And an allowed command that fails in it with
            # "Permission denied", for whatever reason, is run a second time outside.
            "sandbox": "danger-full-access"
            if turn.isolated or self.options.permissions
            else "workspace-write",
            "config": {},
        }
        # A repository's own rules could let a command through unasked.
        is_trusted = turn.trust_settings and not self.options.permissions
        if not (is_trusted or turn.resume):
            # Codex trusts a folder that it is told to start a thread in, but not its process's own. Marking
            # the folder as untrusted would hide AGENTS.md too.
            del settings["cwd"]
        if not turn.isolated:
            # Its sandbox keeps `.git` read-only unless that is named. The save does not trust what is in there.
            # Unlike `writable_roots` in the config, this replaces the folders that a resumed thread remembers.
            settings["runtimeWorkspaceRoots"] = [turn.workspace, f"{turn.workspace}/.git"]
            settings["config"][f"shell_environment_policy.set.{_GIT_SWITCH}"] = "false"
        if not turn.metered:
            # Only the gateway is sure to count them. Newer models have them in spite of `--disable=multi_agent`.
            settings["config"]["agents.enabled"] = False
        hint = codex_asks.QUESTIONS_HINT if self.options.questions else ""
        if instructions := "\n\n".join(filter(None, [self.options.extra_instructions, hint])):
            settings["developerInstructions"] = instructions
        if turn.egress or self.options.permissions:
            settings["config"]["web_search"] = "disabled"
        if self.model:
            settings["model"] = self.model.name
            if self.model.reasoning:
                settings["config"]["model_reasoning_effort"] = self.model.reasoning
        if self.options.base_url and turn.auth != "api_key":
            settings["config"]["openai_base_url"] = self.options.base_url
        return _Session(turn, settings)

    def is_routine(self, line: str) -> bool:
        data = decode(line)
        return "result" in data or str(data.get("method")).startswith(_ROUTINE + _WARNINGS)

    def quota(self, text: str) -> bool:
        return bool(_QUOTA.search(text))

    def lost_conversation(self, text: str) -> bool:
        return "no rollout found" in text or "missing source rollout" in text

    def events(self, line: str) -> Iterator[events.Event]:
        match decode(line):
            case {"method": "item/agentMessage/delta", "params": {"delta": str(text)}}:
                yield events.TextDelta(text=text)
            case {"method": "item/started", "params": {"item": {"type": "commandExecution"} as item}}:
                yield events.Tool(name="shell", input={"command": item["command"]}, call_id=item["id"])
            case {"method": "item/started", "params": {"item": {"type": "collabAgentToolCall"} as item}}:
                yield events.Tool(name=item["tool"], input={"prompt": item.get("prompt")}, call_id=item["id"])
            case {"method": "item/completed", "params": {"item": dict(item)}}:
                yield from _completed(item)
            case {"method": "thread/tokenUsage/updated", "params": {"tokenUsage": {"total": dict(total)}}}:
                yield events.Spend(tokens=_tokens(total), cumulative=True)
            case {"method": "account/rateLimits/updated", "params": {"rateLimits": dict(limits)}}:
                yield from _exhausted(limits)
            case {"method": "error", "params": {"willRetry": True, "error": {"message": str(message)}}}:
                yield events.Notice(message=message)
            case {"method": "turn/completed", "params": {"turn": {"status": str(status)} as turn}}:
                if status != "completed":  # The process still exits with 0.
                    yield events.Failed(
                        message=(turn.get("error") or {}).get("message") or f"The turn was {status}.",
                        provider_down=in_codex_error(turn.get("error") or {}),
                    )
                yield events.Finished()
            case {"id": int(id), "result": {"thread": {"id": str(thread)}}} if id == _THREAD:
                yield events.Conversation(id=thread)
            case {"id": int(), "error": {"message": str(message)}}:
                yield events.Failed(message=message)


def _call(id: int, method: str, **params: object) -> str:
    return json.dumps({"id": id, "method": method, "params": params}) + "\n"


def _tokens(usage: Json) -> Tokens:
    return Tokens(
        input=usage["inputTokens"],
        cached=usage["cachedInputTokens"],
        cache_created=usage.get("cacheWriteInputTokens", 0),
        output=usage["outputTokens"],
    )


def _completed(item: Json) -> Iterator[events.Event]:
    match item:
        case {"type": "agentMessage", "text": str(text)}:
            yield events.Text(text=text)
            yield events.Answer(text=text)  # Commentary looks the same; the last one stands.
        case {"type": "reasoning", "summary": [_, *_] as parts}:
            yield events.Reasoning(text="\n".join(parts))
        case {"type": "commandExecution", "id": str(id)}:
            output, failed = item.get("aggregatedOutput") or "", item.get("exitCode") != 0
            yield events.ToolResult(call_id=id, name="shell", preview=output, is_error=failed)
        case {"type": "collabAgentToolCall", "id": str(id), "tool": str(name), "status": str(status)}:
            states = json.dumps(item.get("agentsStates") or {})
            yield events.ToolResult(call_id=id, name=name, preview=states, is_error=status != "completed")
        case {"type": "fileChange", "id": str(id), "status": "completed", "changes": list(changes)}:
            paths = [change["path"] for change in changes]
            yield events.FileChange(paths=paths, call_id=id, diff="".join(map(_diff, changes)))


def _diff(change: Json) -> str:
    """For a file that was added or deleted, Codex's `diff` is the file's text."""
    match change:
        case {"path": str(path), "kind": {"type": "add"}, "diff": str(text)}:
            return diffs.of_texts(path, "", text)
        case {"path": str(path), "kind": {"type": "delete"}, "diff": str(text)}:
            return diffs.of_texts(path, text, "")
        case {"path": str(path), "diff": str(hunks)}:
            return diffs.of_hunks(path, filter(None, hunks.split("\n")))
    return ""


def _exhausted(limits: Json) -> Iterator[events.Event]:
    windows = [limits.get("primary") or {}, limits.get("secondary") or {}]
    if resets := [
        window["resetsAt"]
        for window in windows
        if window.get("usedPercent", 0) >= 100 and window.get("resetsAt")
    ]:
        yield events.Quota(
            message="The usage limit is reached.", reset_at=datetime.fromtimestamp(max(resets), UTC)
        )


class _Session:
    def __init__(self, turn: Turn, settings: Json) -> None:
        self._turn = turn
        self._settings = settings
        self._thread: str | None = None
        self._calls = _THREAD
        self._waiting: set[str] = set()
        self._patches: dict[str, list[Json]] = {}
        """The changes of each patch in progress, which the request for its approval does not repeat."""

    def encode(self, text: str) -> str:
        """`turn/start` steers a running turn too, and unlike `turn/steer` cannot come too late."""
        self._calls += 1
        id = f"{self._turn.id}-{self._calls}"
        self._waiting.add(id)
        message = [{"type": "text", "text": text}]
        return _call(self._calls, "turn/start", threadId=self._thread, clientUserMessageId=id, input=message)

    def read(self, line: str) -> Heard:
        if line.startswith('{"method":"item/agentMessage/delta"') and f'"threadId":"{self._thread}"' in line:
            return Heard()
        self._track_patches(data := decode(line))
        match data:
            case {"id": _, "method": str()}:
                return self._on_request(data)
            case {"method": "serverRequest/resolved", "params": {"requestId": id}}:
                return Heard(withdrawn=[json.dumps(id)])
            case {"id": id, "result": _} if id == _INITIALIZE:
                return Heard(replies=['{"method":"initialized"}\n', self._open()])
            case {"id": id, "result": {"thread": {"id": str(thread)}}} if id == _THREAD:
                self._thread = thread
                return Heard(replies=[self.encode(self._turn.text)])
            case {"params": {"threadId": str(thread)}} if self._thread and thread != self._thread:
                return Heard(subagent=thread)
            case {"method": "item/completed", "params": {"item": {"clientId": str(id)}}} if (
                id in self._waiting
            ):
                self._waiting.remove(id)
                return Heard(consumed=1)
        return Heard()

    def _track_patches(self, data: Json) -> None:
        match data:
            case {"method": "item/started", "params": {"item": {"type": "fileChange"} as item}}:
                self._patches[item["id"]] = item["changes"]
            case {"method": "item/completed", "params": {"item": {"type": "fileChange"} as item}}:
                self._patches.pop(item["id"], None)

    def _on_request(self, request: Json) -> Heard:
        if ask := codex_asks.ask_of(request, self._turn.workspace, self._patches):
            thread = request["params"].get("threadId")
            return Heard(asks=[ask], subagent=thread if thread != self._thread else None)
        refusal = {"code": -32601, "message": f"Nobody is here to answer {request['method']}."}
        return Heard(replies=[json.dumps({"id": request["id"], "error": refusal}) + "\n"])

    def _open(self) -> str:
        if self._turn.resume is None:
            return _call(_THREAD, "thread/start", **self._settings)
        method = "thread/fork" if self._turn.fork else "thread/resume"
        return _call(_THREAD, method, threadId=self._turn.resume, excludeTurns=True, **self._settings)
