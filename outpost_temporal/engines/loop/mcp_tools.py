"""The tools of MCP servers. A server is connected when it is needed, by whichever worker needs it."""

import asyncio
import base64
import binascii
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue
from pydantic_core import from_json

from outpost_temporal.domain.errors import OutpostError, Retry, ToolError
from outpost_temporal.domain.messages import Image
from outpost_temporal.domain.text import digest, line
from outpost_temporal.domain.values import Value, unknown
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.harness import images
from outpost_temporal.harness.mcp import Connection
from outpost_temporal.harness.model import ToolSpec
from outpost_temporal.harness.tool import RichResult, Tool, ToolContext, Traits
from outpost_temporal.harness.tool_schemas import without_foreign_patterns
from outpost_temporal.sandbox.output import tail
from outpost_temporal.schemas import schema_fault, value_fault

if TYPE_CHECKING:
    import mcp

_MAX_IMAGES = 10


class Listed(Value):
    """A tool as its server described it."""

    server: str
    name: str
    description: str
    input_schema: dict[str, JsonValue]
    read_only: bool
    idempotent: bool


async def list_tools(scope: Scope, name: str) -> list[Listed]:
    """Ask the server `name` for its tools, and keep those that the config includes."""
    server, client = scope.harness.mcp_servers[name], await _connect(scope, name)
    try:
        async with asyncio.timeout(server.startup_s):
            page = await client.list_tools()
            offered = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                offered += page.tools
    except Exception as error:
        raise OutpostError("process", f"MCP server {name} did not list its tools: {_cause(error)}.") from None
    names = [tool.name for tool in offered]
    for glob in server.include:
        if not any(fnmatchcase(tool, glob) for tool in names):
            raise OutpostError("configuration", f"MCP server {name} has an {unknown('tool', glob, names)}")
    listed = [
        Listed(
            server=name,
            name=tool.name,
            description=tool.description or "",
            input_schema=without_foreign_patterns(tool.input_schema),
            read_only=bool(tool.annotations and tool.annotations.read_only_hint),
            idempotent=bool(tool.annotations and tool.annotations.idempotent_hint),
        )
        for tool in offered
        if server.offers(tool.name)
    ]
    for tool in listed:
        if fault := schema_fault(tool.input_schema):
            raise OutpostError(
                "configuration",
                f"Tool {tool.name} of MCP server {name} has a bad schema: {fault}. Exclude it.",
            )
    return [Listed.model_validate(scope.dispatch.mask.data(tool.model_dump())) for tool in listed]


class McpTool(Tool):
    def __init__(self, scope: Scope, listed: Listed) -> None:
        name = f"mcp__{listed.server}__{listed.name}"
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            name = f"{re.sub('[^A-Za-z0-9_-]', '_', name)[:57]}_{digest(name)[:6]}"
        traits = Traits(read_only=listed.read_only, idempotent=listed.idempotent)
        super().__init__(ToolSpec(name, listed.description, listed.input_schema), traits)
        self._scope = scope
        self._listed = listed

    def bind(self, arguments: str) -> dict[str, Any]:
        try:
            inputs = from_json(arguments, allow_inf_nan=False)
        except ValueError as error:
            raise ToolError(f"Invalid JSON for {self.name}: {error}") from None
        if not isinstance(inputs, dict):
            raise ToolError(f"Invalid input for {self.name}: it must be an object")
        return dict(inputs)

    async def run(self, inputs: Mapping[str, Any], context: ToolContext) -> str:
        import mcp

        if fault := await asyncio.to_thread(value_fault, self.spec.schema, dict(inputs)):
            raise ToolError(f"Invalid input for {self.name}: {fault}")
        server = self._listed.server
        client = await _connect(self._scope, server)
        try:
            result = await client.call_tool(self._listed.name, dict(inputs))
        except Exception as error:
            if isinstance(error, mcp.MCPError) and error.code != mcp.types.CONNECTION_CLOSED:
                raise ToolError(str(error)) from None
            await _disconnect(self._scope, server)
            raise ToolError(
                f"MCP server {server} was lost during the call, so its outcome is unknown."
            ) from None
        output = await asyncio.to_thread(_for_model, result, context.sees_images)
        if result.is_error:
            raise ToolError(str(output))
        return output


def _for_model(result: "mcp.types.CallToolResult", sees_images: bool) -> RichResult:
    """A result's parts as one text and its images. What cannot be shown is named."""
    texts: list[str] = []
    shown: list[Image] = []
    for part in result.content:
        item: Any = getattr(part, "resource", part)
        kind = getattr(item, "mime_type", None) or part.type
        if hasattr(item, "text"):
            texts.append(item.text)
        elif part.type == "resource_link":
            texts.append(f"[Resource {item.name}: {item.uri}] {item.description or ''}".strip())
        elif kind.startswith("image/") and sees_images and len(shown) < _MAX_IMAGES:
            try:
                description, image = images.for_model(_bytes_of(item), f"Image {len(shown) + 1}")
                shown.append(image)
            except (ToolError, binascii.Error) as error:
                description = str(error)
            texts.append(f"[{description}]")
        elif kind.startswith("text/"):
            texts.append(_bytes_of(item).decode(errors="replace"))
        else:
            texts.append(f"[{kind} left out: this model cannot be shown it]")
    if result.structured_content is not None and not _repeats(texts, result.structured_content):
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    output = RichResult("\n".join(texts))
    output.images = tuple(shown)
    return output


def _bytes_of(item: Any) -> bytes:
    return base64.b64decode(item.blob if hasattr(item, "blob") else item.data)


def _repeats(texts: Sequence[str], structured: object) -> bool:
    """Whether `structuredContent` only says again what the parts do, as the protocol advises."""
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:  # SDKs wrap a value that is no object.
        (inner,) = structured.values()
        values += [inner, *(inner if isinstance(inner, list) else ())]
    said: list[object] = [*texts]
    for text in texts:
        with suppress(ValueError):
            said.append(from_json(text))
    is_part = [
        isinstance(value, dict) and value.get("type") in ("image", "audio", "resource") for value in values
    ]
    return any(is_part) or any(value in said for value in values)


def _key(scope: Scope, name: str) -> str:
    return f"mcp-{digest(*scope.path, name)[:8]}"


async def _connect(scope: Scope, name: str) -> "mcp.Client":
    dispatch, server, key = scope.dispatch, scope.harness.mcp_servers[name], _key(scope, name)

    async def connect() -> "mcp.Client":
        if (connection := dispatch.mcp_connections.get(key)) and connection.alive:
            return await connection.client()
        await _disconnect(scope, name)
        process = dispatch.processes[f"{key}-{uuid.uuid4().hex[:8]}"]
        if server.command:
            (dispatch.site.root / key).write_text(process.key)
        secrets = {variable: dispatch.config.variable(variable) for variable in server.variables}
        connection = dispatch.mcp_connections[key] = Connection(
            server.transport(process, dispatch.config.environment, secrets), process
        )
        try:
            return await asyncio.wait_for(connection.client(), server.startup_s)
        except Retry:
            raise
        except Exception as error:
            said = tail(process, "err", 2000, dispatch.mask).strip()
            await _disconnect(scope, name)
            cause = "it did not answer within startup_s" if isinstance(error, TimeoutError) else _cause(error)
            remedy = f"Check its {'command' if server.command else 'url and token'}."
            raise McpDown(
                "process", f"MCP server {name} could not be reached: {cause}. {remedy} {said}".strip()
            ) from None

    return await dispatch.effects.once(key, connect)


async def _disconnect(scope: Scope, name: str) -> None:
    """Close the connection and stop the server. That may be an earlier worker's, whose session cannot be resumed."""
    dispatch, key = scope.dispatch, _key(scope, name)
    if connection := dispatch.mcp_connections.pop(key, None):
        await connection.close()
    if (note := dispatch.site.root / key).exists() and (process := note.read_text()):
        await dispatch.processes[process].stop()


class McpDown(OutpostError):
    """An MCP server cannot be reached. Unlike an error of one of its tools, this fails the turn."""


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return line(str(error) or type(error).__name__, 500)
