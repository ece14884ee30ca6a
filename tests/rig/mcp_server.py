"""An MCP server on the official SDK: on stdio, or with a port as its argument, on HTTP."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import ToolAnnotations

server = MCPServer("notes")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def whoami(context: Context) -> str:
    """Say where this server runs, and with what secret."""
    request = context.request_context.request
    secret = request.headers.get("authorization") if request else os.environ.get("NOTES_KEY")
    return f"{os.getpid()} {Path.cwd().name} {secret}"


@server.tool()
def note(text: str) -> str:
    """Add a line to the notes."""
    with open("notes.txt", "a") as notes:
        notes.write(f"{text}\n")
    return "Noted."


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
def hidden() -> str:
    return "Never offered."


if __name__ == "__main__":
    print("A banner, which is no JSON.", flush=True)
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
