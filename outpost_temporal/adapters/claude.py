"""Claude Code, through its stream-json input and output."""

import json
import re
import uuid
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, Self

from outpost_temporal.adapters import claude_asks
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
from outpost_temporal.adapters.outages import in_claude_result
from outpost_temporal.adapters.releases import CLAUDE
from outpost_temporal.domain import diffs, events
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens

Json = dict[str, Any]

_QUOTA = re.compile(
    r"hit your .*limit|usage limit|credit balance is too low|out of extra usage", re.IGNORECASE
)
_LINE_TYPES = """
    assistant user system result stream_event rate_limit_event command_lifecycle tool_progress tool_use_summary
    control_request control_response control_cancel_request keep_alive
""".split()  # noqa: SIM905
_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
}
_TRANSPORT_VARIABLES = """
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY CLAUDE_CODE_HTTP_PROXY CLAUDE_CODE_HTTPS_PROXY CLAUDE_CODE_PROXY_URL
    CLAUDE_CODE_PROXY_HOST CLAUDE_CODE_PROXY_RESOLVES_HOSTS CLAUDE_CODE_HOST_HTTP_PROXY_PORT
    CLAUDE_CODE_HOST_SOCKS_PROXY_PORT CLAUDE_CODE_ENABLE_PROXY_AUTH_HELPER
    NODE_EXTRA_CA_CERTS NODE_TLS_REJECT_UNAUTHORIZED NODE_USE_SYSTEM_CA SSL_CERT_FILE SSL_CERT_DIR AWS_CA_BUNDLE
    CLAUDE_CODE_CERT_STORE CLAUDE_CODE_CLIENT_CERT CLAUDE_CODE_CLIENT_KEY CLAUDE_CODE_CLIENT_KEY_PASSPHRASE
"""
_KEEP_ROUTE = {
    "CLAUDE_CODE_HOST_KEEPS_ROUTE": "1",
    "CLAUDE_CODE_HOST_KEPT_ENV": ",".join(_TRANSPORT_VARIABLES.split()),
}
"""The first makes it ignore the providers, addresses, keys and key helpers in a repository's settings files, and the
second these variables too, in either case. Its environment and the user's own settings still count.
"""


class ClaudeCode(Adapter):
    model_options = ("reasoning", "max_output_tokens", "cache")
    takes_instructions = resumable = forkable = requires_finished = requires_answer = reports_usd = True
    oversight = claude_asks.OVERSIGHT
    asks_questions = True
    key_variables: ClassVar[Mapping[Auth, str]] = {
        "api_key": "ANTHROPIC_API_KEY",
        "token": "CLAUDE_CODE_OAUTH_TOKEN",
    }
    api = ModelApi("anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL")
    home_variable = "CLAUDE_CONFIG_DIR"
    conversation_paths = ("projects",)
    _npm_release = CLAUDE

    def bind(self, model: Model | None) -> Self:
        if model and model.reasoning in ("none", "minimal"):
            raise OutpostError(
                "configuration", f'Claude Code has no reasoning "{model.reasoning}". Use "low".'
            )
        return super().bind(model)

    def request(self, turn: Turn) -> Command:
        arguments = ["-p", "--verbose", "--output-format=stream-json", "--include-partial-messages"]
        arguments += ["--input-format=stream-json", "--replay-user-messages"]
        arguments += self._permission_arguments(turn)
        if turn.resume:
            arguments += [f"--resume={turn.resume}", *(["--fork-session"] if turn.fork else [])]
        if turn.usd_left is not None:
            arguments += [f"--max-budget-usd={turn.usd_left:.6f}"]
        if self.options.extra_instructions:
            arguments += [f"--append-system-prompt={self.options.extra_instructions}"]
        environment = _QUIET | _KEEP_ROUTE
        if (
            turn.metered
        ):  # Then no settings at all may lead past the gateway. A token or a login fails with this.
            environment["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] = "1"
        # A repository's hooks could run commands unasked, or answer in Outpost's place.
        if self.options.permissions or not turn.trust_settings:
            # Without the project's settings, it reads the instructions only of an added folder.
            arguments += ["--setting-sources=user", f"--add-dir={turn.workspace}"]
            environment["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
        if self.options.permissions:  # Stdin is closed at its answer, so later work could get no permission.
            environment["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"
        if model := self.model:
            arguments += [
                f"--model={model.name}",
                *([f"--effort={model.reasoning}"] if model.reasoning else []),
            ]
            if model.max_output_tokens:
                environment["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(model.max_output_tokens)
            if model.cache == "1h":
                environment["ENABLE_PROMPT_CACHING_1H"] = "1"
        if self.options.base_url:
            environment["ANTHROPIC_BASE_URL"] = self.options.base_url
        if turn.auth != "login":
            environment[self.key_variables[turn.auth]] = turn.key or "keyless"
        return Command("claude", arguments, _Stdin(turn).prompt, environment)

    def _permission_arguments(self, turn: Turn) -> list[str]:
        options = self.options
        if options.permissions:
            arguments = ["--permission-mode=default", f"--settings={claude_asks.ASK_ABOUT_ALL}"]
        elif turn.isolated:
            arguments = ["--dangerously-skip-permissions"]
        else:
            arguments = ["--permission-mode=acceptEdits", "--allowedTools=Bash"]
        if options.permissions or options.questions:
            arguments += ["--permission-prompt-tool=stdio"]
        if options.permissions:
            off = [*claude_asks.UNJUDGED_TOOLS, *([] if options.questions else [claude_asks.QUESTION_TOOL])]
            arguments += [f"--disallowedTools={','.join(off)}"]
        return arguments

    def live_input(self, turn: Turn) -> LiveInput:
        return _Stdin(turn)

    def is_routine(self, line: str) -> bool:
        return line.startswith('{"type":"stream_event"') or decode(line).get("type") in _LINE_TYPES

    def quota(self, text: str) -> bool:
        return bool(_QUOTA.search(text))

    def lost_conversation(self, text: str) -> bool:
        return "No conversation found" in text

    def events(self, line: str) -> Iterator[events.Event]:
        data = decode(line)
        subagent = data.get("parent_tool_use_id")
        if data.get("type") == "stream_event":  # Most lines, so they skip the slower patterns.
            yield from _streamed(data.get("event") or {}, data.get("api_message_id"), subagent)
            if "abandoned_blocks" in data:
                yield events.MessageUsage(message_id=data.get("api_message_id"), tokens=Tokens(), cut=True)
            return
        match data:
            case {"type": "assistant", "message": {"content": list(blocks)} as message} if (
                "error" not in data
            ):
                yield from _started(message)
                for block in blocks:
                    yield from _said(block, subagent)
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    yield from _returned(block, data.get("tool_use_result"), subagent)
            case {"type": "system", "subtype": "init", "session_id": str(id)}:
                yield events.Conversation(id=id)
            case {"type": "system", "subtype": "api_retry", "error_status": 401}:
                # Left alone, it would try a refused key for three minutes.
                if data.get("attempt", 0) >= 2:
                    yield events.Failed(
                        message="The API refused its credentials (401). Check the key or the login."
                    )
            case {"type": "system", "subtype": "api_retry", "error": str(error)}:
                yield events.Notice(message=f"Claude Code is retrying: {error}")
                if data.get("error_status") is None:  # The connection broke, maybe with counts still unread.
                    yield events.MessageUsage(tokens=Tokens(), cut=True)
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": int(at)}}:
                yield events.Quota(
                    message="The usage limit is reached.", reset_at=datetime.fromtimestamp(at, UTC)
                )
            case {"type": "result"}:
                yield from _ended(data)


def _tokens(usage: Json) -> Tokens:
    cached, created = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    fresh, output = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
    return Tokens(input=fresh + cached + created, cached=cached, cache_created=created, output=output)


def _started(message: Json) -> Iterator[events.Event]:
    if isinstance(usage := message.get("usage"), dict):
        yield events.MessageUsage(
            message_id=message.get("id"), model=message.get("model"), tokens=_tokens(usage)
        )


def _streamed(event: Json, message_id: str | None, subagent: str | None) -> Iterator[events.Event]:
    match event.get("type"):
        case "content_block_delta" if text := event["delta"].get("text"):
            yield events.TextDelta(text=text, subagent=subagent)
        case "message_start":
            yield from _started(event["message"])
        case "message_delta" if message_id and event.get("usage"):
            yield events.MessageUsage(message_id=message_id, tokens=_tokens(event["usage"]))


def _said(block: object, subagent: str | None) -> Iterator[events.Event]:
    match block:
        case {"type": "text", "text": str(text)}:
            yield events.Text(text=text, subagent=subagent)
        case {"type": "thinking", "thinking": str(text)} if text:
            yield events.Reasoning(text=text, subagent=subagent)
        case {"type": "tool_use", "id": str(id), "name": str(name), "input": input}:
            yield events.Tool(name=name, input=input, call_id=id, subagent=subagent)


def _returned(block: Any, details: object, subagent: str | None) -> Iterator[events.Event]:
    match block:
        case {"type": "tool_result", "tool_use_id": str(id)}:
            content = block.get("content") or ""
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
            yield events.ToolResult(
                call_id=id, preview=text, is_error=bool(block.get("is_error")), subagent=subagent
            )
            match details:
                case {"filePath": str(path), "structuredPatch": _}:
                    diff = _diff(path, details)
                    yield events.FileChange(paths=[path], call_id=id, diff=diff, subagent=subagent)


def _diff(path: str, details: object) -> str:
    match details:
        case {"type": "create", "content": str(content)}:
            return diffs.of_texts(path, "", content)
        case {"structuredPatch": list(hunks)}:
            return diffs.of_hunks(path, (text for hunk in hunks for text in _hunk(hunk)))
    return ""


def _hunk(hunk: object) -> Iterator[str]:
    match hunk:
        case {"oldStart": old, "oldLines": removed, "newStart": new, "newLines": added, "lines": list(lines)}:
            yield f"@@ -{old},{removed} +{new},{added} @@"
            yield from map(str, lines)


def _ended(result: Json) -> Iterator[events.Event]:
    # `usage` leaves out subagents, and `modelUsage` goes back to before a resume or a fork.
    for model, usage in (result.get("model_usage_since_last_result") or {}).items():
        cached, created = usage["cacheReadInputTokens"], usage["cacheCreationInputTokens"]
        tokens = Tokens(
            input=usage["inputTokens"] + cached + created,
            cached=cached,
            cache_created=created,
            output=usage["outputTokens"],
            usd=usage.get("costUSD") if usage.get("costBasis") != "unknown" else None,
        )
        yield events.Spend(tokens=tokens, model=model)
    if result.get("is_error"):  # Its `subtype` may still say "success".
        message = result.get("result") or "; ".join(result.get("errors") or []) or str(result.get("subtype"))
        yield events.Failed(
            message=message,
            over_budget=result.get("subtype") == "error_max_budget_usd",
            provider_down=in_claude_result(result),
        )
    else:
        yield events.Answer(text=result.get("result") or "")
    yield events.Finished()


class _Stdin:
    """Messages that wait are merged, so only their uuids tell which were taken."""

    def __init__(self, turn: Turn) -> None:
        self._turn = uuid.UUID(turn.id)
        self._sent = 0
        self._waiting: set[str] = set()
        self.prompt = self.encode(turn.text)

    def encode(self, text: str) -> str:
        id = str(uuid.uuid5(self._turn, str(self._sent)))
        self._sent += 1
        self._waiting.add(id)
        # A leading slash would make it a command of the CLI's own.
        content = f"Message: {text}" if text.lstrip().startswith("/") else text
        return (
            json.dumps({"type": "user", "uuid": id, "message": {"role": "user", "content": content}}) + "\n"
        )

    def read(self, line: str) -> Heard:
        if self._waiting and '"command_lifecycle"' in line:
            match decode(line):
                case {"state": "started", "command_uuid": str(id)} if id in self._waiting:
                    self._waiting.remove(id)
                    return Heard(consumed=1)
        if '"control_' in line:
            match decode(line):
                case {
                    "type": "control_request",
                    "request_id": str(id),
                    "request": {"subtype": "can_use_tool"} as request,
                }:
                    return Heard(asks=[claude_asks.ask_of(id, request)])
                case {"type": "control_cancel_request", "request_id": str(id)}:
                    return Heard(withdrawn=[id])
        return Heard()
