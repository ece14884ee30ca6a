"""An ACP agent's tool calls, which arrive in pieces, and its requests for permission to make them."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from outpost_temporal.adapters.acp_dialect import WRITING, Dialect, Json
from outpost_temporal.adapters.asking import PermissionRequest
from outpost_temporal.domain import diffs, events

ENDED = ("completed", "failed")


@dataclass
class _Call:
    fields: Json = field(default_factory=dict)
    """The latest value of each field. An update has only those that changed."""
    diff: str = ""
    """The latest that was given. A call's last update may have only its output."""
    is_shown: bool = False
    asks: list[str] = field(default_factory=list)


class ToolCalls:
    def __init__(self, dialect: Dialect, must_ask: Collection[str]) -> None:
        """A call of a tool in `must_ask` that completes with no request for permission fails the turn."""
        self.was_refused = False
        """Whether the latest call that ended had asked for permission, and failed."""
        self._dialect = dialect
        self._must_ask = must_ask
        self._open: dict[str, _Call] = {}
        self._ended: set[str] = set()
        self._asks = 0
        self._moot: list[str] = []

    def update(self, update: Json) -> Iterator[events.Event]:
        """Take in a `tool_call` or a `tool_call_update`."""
        id, status = update["toolCallId"], update.get("status")
        if id in self._ended and update["sessionUpdate"] == "tool_call_update":
            return
        self._ended.discard(id)  # Some model servers use an id again.
        call = self._open.setdefault(id, _Call())
        call.fields |= {name: value for name, value in update.items() if value is not None}
        call.diff = _diff(update) or call.diff
        if not (call.is_shown or (self._dialect.announces_early and status == "pending")):
            call.is_shown, use = True, self._dialect.describe(call.fields)
            yield events.Tool(name=use.names[0], input=use.input, call_id=id)
        if status in ENDED:
            yield from self._end(id, is_error=status == "failed")

    def request(self, rpc_id: object, params: Json) -> PermissionRequest:
        """Read a `session/request_permission`. It may say less than the call's announcement did, or more."""
        asked = {name: value for name, value in params["toolCall"].items() if value is not None}
        self._ended.discard(asked["toolCallId"])
        call = self._open.setdefault(asked["toolCallId"], _Call(dict(asked)))
        announced, use = self._dialect.describe(call.fields), self._dialect.describe(call.fields | asked)
        call.diff = _diff(asked) or call.diff
        self._asks += 1
        call.asks.append(id := str(self._asks))

        def reply(denial: str | None) -> str:
            return _choose(rpc_id, params["options"], "allow_once" if denial is None else "reject_once")

        is_same_command = use.command is not None and use.command == announced.command
        return PermissionRequest(
            id=id,
            tool=use.names[0],
            input=announced.input if is_same_command else use.input,  # Only that may say where it runs.
            reply=reply,
            command=use.command,
            paths=[] if use.command else list(dict.fromkeys([*use.paths, *announced.paths])),
            also_as=use.names[1:],
            call_id=asked["toolCallId"],
        )

    def abandon(self) -> None:
        """Forget the calls that a prompt has left open."""
        self._moot += [ask for call in self._open.values() for ask in call.asks]
        self._open.clear()
        self.was_refused = False

    def take_moot_asks(self) -> list[str]:
        """The requests whose calls have ended since this was last asked."""
        moot, self._moot = self._moot, []
        return moot

    def _end(self, id: str, *, is_error: bool) -> Iterator[events.Event]:
        call = self._open.pop(id)
        self._ended.add(id)
        self._moot += call.asks
        self.was_refused = is_error and bool(call.asks)
        use = self._dialect.describe(call.fields)
        name = use.names[0]
        yield events.ToolResult(call_id=id, name=name, preview=_output(call.fields), is_error=is_error)
        if is_error:
            return
        if name in WRITING and use.paths:
            yield events.FileChange(paths=list(use.paths), call_id=id, diff=call.diff)
        if name in self._must_ask and not call.asks:
            yield events.Failed(
                message=f"It used {name} without asking, so its permissions were not applied. "
                "Remove the `args`, hooks or settings that allow calls for it."
            )


def _choose(rpc_id: object, options: list[Json], kind: str) -> str:
    """An option that holds for later calls too is never taken. Without the wanted one, the call is cancelled."""
    chosen = next((option["optionId"] for option in options if option.get("kind") == kind), None)
    outcome = {"outcome": "cancelled"} if chosen is None else {"outcome": "selected", "optionId": chosen}
    return json.dumps({"jsonrpc": "2.0", "id": rpc_id, "result": {"outcome": outcome}}) + "\n"


def _diff(call: Json) -> str:
    found = []
    for part in call.get("content") or ():
        match part:
            case {"type": "diff", "path": str(path), "newText": str(new)}:
                found.append(diffs.of_texts(path, str(part.get("oldText") or ""), new))
    return "".join(found)


def _output(call: Json) -> str:
    blocks = [part["content"] for part in call.get("content") or () if part.get("type") == "content"]
    if texts := [block["text"] for block in blocks if block.get("type") == "text"]:
        return "\n".join(texts)
    return json.dumps(call["rawOutput"], ensure_ascii=False) if "rawOutput" in call else ""
