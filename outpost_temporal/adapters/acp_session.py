"""The client's side of one ACP process: opening a session, sending prompts, and judging how each one ended."""

import json
import re
from collections.abc import Collection, Iterator

from outpost_temporal.adapters.acp_dialect import Dialect, Json
from outpost_temporal.adapters.acp_messages import Messages
from outpost_temporal.adapters.acp_tools import ENDED, ToolCalls
from outpost_temporal.adapters.contract import Heard, Turn, decode
from outpost_temporal.adapters.outages import is_outage
from outpost_temporal.domain import events

NOT_LOADED = "The conversation could not be loaded."

_VERSION = 1
_INITIALIZE, _OPEN = 1, 2
_NEEDS_SIGN_IN = -32000
_AFTER_REFUSAL = (
    "Your last tool call failed or was denied. If it was denied, do not repeat it or work around that. "
    "Go on with what you can, and say what is left undone."
)
_AFTER_STEER = "If your last reply was cut off, or the task is not finished, go on with that too."
"""ACP does not say when a limit on tokens has stopped the model, and the answer to a steer would hide that."""
_STOPS = {
    "max_tokens": "The model ran out of tokens.",
    "max_turn_requests": "It reached its own limit on model requests, or found that it was going in circles.",
    "refusal": "The model refused to go on.",
    "cancelled": "It cancelled its own work.",
}
_QUOTA = re.compile(
    r"exceeded your current quota|insufficient.(quota|credits|balance)|exhausted your (daily quota|capacity)"
    r"|credit balance is too low|quota exceeded|spending cap|(hit|reached) your .{0,30}(usage limit|quota)",
    re.IGNORECASE,
)


def opening() -> str:
    """The first line to write. It offers no files and no terminal, so the agent uses its own."""
    client = {"name": "outpost", "version": "1"}
    return _call(
        _INITIALIZE, "initialize", protocolVersion=_VERSION, clientCapabilities={}, clientInfo=client
    )


class Session:
    """A `LiveInput`. It has one prompt out at a time, since a second one makes most agents cancel the first."""

    def __init__(self, turn: Turn, dialect: Dialect, must_ask: Collection[str] | None) -> None:
        """`must_ask` is None for an agent without permissions. All that it asks is then allowed."""
        self._turn = turn
        self._dialect = dialect
        self._has_permissions = must_ask is not None
        self._tools = ToolCalls(dialect, must_ask or ())
        self._messages = Messages(dialect)
        self._session: str | None = None
        """Its id, once it is open. What comes before that is a replay of the conversation's past."""
        self._calls = _OPEN
        self._prompt: int | None = None
        """The id of the prompt that is out."""
        self._waiting = [turn.text]
        self._unconfirmed = 0
        self._has_failed = False

    def encode(self, text: str) -> str:
        """Queue a steer, and write a request that no agent knows.

        The write marks the steer's place in the output, for a worker that reads it again. The agent's refusal is
        a line in answer to which the steer can be sent, if no prompt is out by then.
        """
        self._waiting.append(text)
        self._calls += 1
        return _call(self._calls, "_outpost/ping")

    def read(self, line: str) -> Heard:
        match decode(line):
            case {"method": "session/update", "params": {"sessionId": session, "update": dict(update)}}:
                return self._update(update) if session == self._session and self._prompt else Heard()
            case {"method": "session/request_permission", "id": id, "params": dict(params)}:
                request = self._tools.request(id, params)
                if self._has_permissions:
                    return Heard(consumed=self._confirm(), asks=[request])
                return Heard(consumed=self._confirm(), replies=[request.reply(None)])
            case {"method": str(method), "id": id}:
                error = {"code": -32601, "message": f"This client does not offer {method}."}
                return Heard(replies=[json.dumps({"jsonrpc": "2.0", "id": id, "error": error}) + "\n"])
            case {"id": id} as response if "result" in response or "error" in response:
                return self._response(id, response.get("result") or {}, response.get("error"))
        return Heard()

    def _response(self, id: object, result: Json, error: Json | None) -> Heard:
        if self._prompt and id == self._prompt:
            return self._prompt_returned(result, error)
        if error and id in (_INITIALIZE, _OPEN, None):
            is_lost = id == _OPEN and self._turn.resume and error.get("code") != _NEEDS_SIGN_IN
            return Heard(
                events=[*self._fail(f"{NOT_LOADED} {_problem(error)}" if is_lost else _problem(error))]
            )
        if id == _INITIALIZE:
            return self._open(result)
        if id == _OPEN:
            self._session = self._turn.resume or result["sessionId"]
            return Heard(replies=[self._send_waiting()], events=[events.Conversation(id=self._session)])
        if self._session and self._waiting and not (self._prompt or self._has_failed):
            # The empty piece of text tells the tally that the agent is back at work.
            return Heard(replies=[self._send_waiting()], events=[events.TextDelta(text="")])
        return Heard()

    def _open(self, hello: Json) -> Heard:
        if (version := hello.get("protocolVersion")) != _VERSION:
            return Heard(
                events=[*self._fail(f"It speaks version {version} of ACP, and Outpost speaks {_VERSION}.")]
            )
        place: Json = {"cwd": self._turn.workspace, "mcpServers": []}
        if self._turn.resume is None:
            return Heard(replies=[_call(_OPEN, "session/new", **place)])
        if not (hello.get("agentCapabilities") or {}).get("loadSession"):
            return Heard(events=[*self._fail(f"{NOT_LOADED} This agent cannot load sessions.")])
        return Heard(replies=[_call(_OPEN, "session/load", sessionId=self._turn.resume, **place)])

    def _send_waiting(self) -> str:
        texts, self._waiting = self._waiting, []
        self._unconfirmed = len(texts)
        return self._send("\n\n".join([*texts, _AFTER_STEER] if self._calls > _OPEN else texts))

    def _send(self, text: str) -> str:
        if text.lstrip().startswith(("/", "$", "!")):  # It would run as a command, such as `/allow-all`.
            text = f"The user writes:\n{text}"
        self._calls += 1
        self._prompt, self._messages = self._calls, Messages(self._dialect)
        prompt = [{"type": "text", "text": text}]
        return _call(self._calls, "session/prompt", sessionId=self._session, prompt=prompt)

    def _confirm(self) -> int:
        """ACP has no receipt for a prompt. It counts as taken once the model acts on it."""
        count, self._unconfirmed = self._unconfirmed, 0
        return count

    def _update(self, update: Json) -> Heard:
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                said = list(self._messages.say(update))
                confirms = isinstance(said[-1], events.TextDelta) and not self._dialect.forgets_prompts
                return Heard(consumed=self._confirm() if confirms else 0, events=said)
            case "agent_thought_chunk":
                self._messages.think(update)
            case "usage_update":
                self._messages.close_reply()
            case "tool_call" | "tool_call_update" as kind:
                done = list(self._tools.update(update))
                if kind == "tool_call" or (done and update.get("status") in ENDED):
                    done[:0] = self._messages.flush()
                return Heard(consumed=self._confirm(), events=done, withdrawn=self._tools.take_moot_asks())
        return Heard()

    def _prompt_returned(self, result: Json, error: Json | None) -> Heard:
        problem = _problem(error) if error else self._messages.error or _bad_stop(result.get("stopReason"))
        answer, was_refused = self._messages.answer, self._tools.was_refused
        if self._dialect.forgets_prompts and self._unconfirmed and not answer.strip():
            # Asked to go on, it would answer without knowing its task.
            problem = (
                problem or "The model's first reply was empty or broke off, each time that it was tried."
            )
        happened = [*self._messages.flush(), *self._usage(result.get("usage") or {})]
        self._tools.abandon()
        self._prompt, replies = None, []
        consumed = 0 if problem else self._confirm()
        if problem:
            happened += self._fail(problem, status=(error or {}).get("code"))
        elif self._waiting:
            replies.append(self._send_waiting())
        elif was_refused and not answer.strip():  # Some agents stop at a denial, as if all were done.
            replies.append(self._send(_AFTER_REFUSAL))
        else:
            happened += [events.Answer(text=answer), events.Finished()]
        return Heard(consumed, replies, events=happened, withdrawn=self._tools.take_moot_asks())

    def _usage(self, usage: Json) -> Iterator[events.Event]:
        """No agent counts all its requests here, so the count stays provisional, which marks it incomplete."""
        if tokens := self._dialect.tokens(usage):
            counted = str(self._prompt) if self._dialect.counts_per_prompt else "process"
            yield events.MessageUsage(tokens=tokens, message_id=counted)

    def _fail(self, message: str, status: object = None) -> Iterator[events.Event]:
        """Some agents give the HTTP status of their model's server as an error's code."""
        self._has_failed = True
        if _QUOTA.search(message):
            yield events.Quota(message=message)
        yield events.Failed(message=message, provider_down=is_outage(status))


def _call(id: int, method: str, **params: object) -> str:
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}) + "\n"


def _problem(error: Json) -> str:
    details = f" {json.dumps(error['data'], ensure_ascii=False)}" if error.get("data") else ""
    return f"{error.get('message')} (error {error.get('code')}){details}"


def _bad_stop(reason: object) -> str | None:
    if reason == "end_turn":
        return None
    return f"It stopped with {reason}. {_STOPS.get(str(reason), 'Outpost does not know that reason.')}"
