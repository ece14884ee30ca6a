"""Where Gemini's API differs from the others: the model is in the path, and counts and errors have other shapes."""

import re
from collections.abc import Iterator
from typing import Any

from outpost_temporal.domain.usage import Tokens
from outpost_temporal.gateway.exchange import Refused

Json = dict[str, Any]

_METHODS = ("generateContent", "streamGenerateContent?alt=sse", "countTokens")
"""No other query is passed on, since one could change the reply's format or take its usage out."""
PATHS = tuple(f"/v1beta/models/MODEL:{method}" for method in _METHODS)
_TARGET = re.compile(
    rf"/v1(?:beta)?/models/([A-Za-z0-9][\w.-]{{0,200}}):(?:{'|'.join(map(re.escape, _METHODS))})"
)
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 413: "INVALID_ARGUMENT"}
_ONLY_DATA = ("args", "response", "functiondeclarations", "responseschema", "responsejsonschema")
"""What is under these keys is the client's own, and the vendor does not act on it."""


def model_of(target: str) -> str | None:
    """The model that a request's path and query name. None if they are not served."""
    found = _TARGET.fullmatch(target)
    return found[1] if found else None


def fetches(request: object) -> Iterator[str]:
    """The parts of a request that would have Google connect somewhere. Cached content may hold any tool."""
    pending = [request]
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            for key, value in part.items():
                if _plain(key) == "tools":
                    yield from _own_tools(value)
                elif _plain(key) in ("filedata", "cachedcontent") and value:
                    yield f"`{key}`"
                elif _plain(key) not in _ONLY_DATA:
                    pending.append(value)


def _own_tools(tools: object) -> Iterator[str]:
    """The API takes one tool in place of a list, too."""
    for tool in tools if isinstance(tools, list) else [tools]:
        if isinstance(tool, dict):
            yield from (f"tool {key}" for key in tool if _plain(key) != "functiondeclarations")
        elif tool is not None:
            yield "a tool that is not an object"


def _plain(key: str) -> str:
    """The API takes `file_data` as well as `fileData`."""
    return key.replace("_", "").lower()


def tokens(counts: Json) -> Tokens:
    """Read `usageMetadata`. The prompt's count includes the cache's, but the output's leaves out the thoughts."""

    def count(*names: str) -> int:
        return sum(n for name in names if isinstance(n := counts.get(name), int) and n > 0)

    return Tokens(
        input=count("promptTokenCount", "toolUsePromptTokenCount"),
        cached=count("cachedContentTokenCount"),
        output=count("candidatesTokenCount", "thoughtsTokenCount"),
    )


def error(refusal: Refused, message: str) -> Json:
    """A refusal's `kind` stands if it is written as Google's are."""
    status = refusal.kind if refusal.kind.isupper() else _STATUSES.get(refusal.status, "UNAVAILABLE")
    return {"code": refusal.status, "message": message, "status": status}
