"""Which requests for a model the gateway passes on. It refuses any that it could not meter or confine."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from outpost_temporal.gateway import gemini
from outpost_temporal.gateway.exchange import Refused
from outpost_temporal.gateway.records import Grant

Json = dict[str, Any]

_COUNT_TOKENS = "/v1/messages/count_tokens"
"""The one path that costs nothing."""
_CHAT = "/chat/completions"
PATHS = {
    "anthropic": ("/v1/messages", _COUNT_TOKENS),
    "openai": ("/responses", "/responses/compact", _CHAT),
    "gemini": gemini.PATHS,
}
"""By format, what may follow the upstream's `base_url`."""

_UNMETERED = ("background", "previous_response_id", "conversation")
"""With these, the cost is not in the reply, or cannot be estimated from the request."""
_FETCHING = ("mcp_servers", "web_search_options", "plugins", "container", "prompt")
_LOCAL_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|tool_search.*|(bash|text_editor|computer|memory)_[0-9]+"
)
"""The types of tool that the client runs itself. Any other may have the vendor fetch something."""


@dataclass
class ModelRequest:
    model: str
    body: bytes
    is_free: bool
    has_tools: bool
    """A request without is taken to be a side call, as for a title."""

    async def drain(self) -> AsyncIterator[bytes]:
        """Give the body up. Otherwise each conversation would stay in memory for as long as its reply takes."""
        body, self.body = self.body, b""
        yield body


def is_served(grant: Grant, target: str) -> bool:
    """`target` is a request's path, with any query."""
    if grant.format == "gemini":
        return gemini.model_of(target) is not None
    return target.partition("?")[0] in PATHS[grant.format]


def vet(grant: Grant, target: str, body: bytes) -> ModelRequest:
    """The request as it is to be sent on. Raises `Refused`."""
    path = target.partition("?")[0]
    try:
        request = json.loads(body, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Refused(400, f"The request is not plain JSON: {error}.") from None
    has_tools = isinstance(request, dict) and bool(request.get("tools"))
    if named := gemini.model_of(target):
        if grant.refuses_fetching:
            _refuse_fetching(gemini.fetches(request))
        return ModelRequest(named, body, is_free=path.endswith(":countTokens"), has_tools=has_tools)
    if (
        not isinstance(request, dict)
        or not isinstance(model := request.get("model"), str)
        or len(model) > 500
    ):
        raise Refused(400, "The request names no model.")
    if used := next((key for key in _UNMETERED if request.get(key)), None):
        raise Refused(400, f"A request with `{used}` cannot be metered. Send it without.")
    if grant.refuses_fetching:
        _refuse_fetching(_fetches(request))
    if path == _CHAT and request.get("stream"):
        options = request.get("stream_options")
        request["stream_options"] = (options if isinstance(options, dict) else {}) | {"include_usage": True}
        body = json.dumps(request).encode()
    return ModelRequest(model, body, is_free=path == _COUNT_TOKENS, has_tools=has_tools)


def _refuse_fetching(fetches: Iterator[str]) -> None:
    if used := next(fetches, None):
        raise Refused(
            400, f"The sandbox has an egress list, so the model's vendor may not fetch for it ({used:.80})."
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """The upstream might read the other of two equal keys."""
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("an object repeats a key")
    return found


def _fetches(request: Json) -> Iterator[str]:
    """The parts of a request that would have the vendor connect somewhere on the agent's behalf."""
    yield from (key for key in _FETCHING if request.get(key) is not None)
    if re.search(r"search|:online", request["model"]):
        yield f"model {request['model']}"
    pending: list[Any] = [request]
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict) and part.get("type") != "tool_use":  # A call's input is only data.
            yield from _links(part)
            pending += [
                value for key, value in part.items() if key not in ("input_schema", "parameters", "schema")
            ]


def _links(part: Json) -> Iterator[str]:
    tools = part.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict) and not _LOCAL_TOOL.fullmatch(kind := str(tool.get("type") or "custom")):
            yield f"tool {kind}"
    for key in ("url", "image_url", "file_url"):
        if isinstance(link := part.get(key), str) and not link.startswith("data:"):
            yield f"`{key}`"
