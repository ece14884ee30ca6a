"""Tools that read and change one file."""

import re
from typing import Annotated

from pydantic import Field

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.harness.tool import ToolContext, tool

_MAX_LINES = 2000


@tool(read_only=True, paths=["path"])
async def read_file(
    context: ToolContext,
    path: str,
    offset: Annotated[int, Field(ge=1, description="The first line to show, counted from 1")] = 1,
    limit: Annotated[int, Field(ge=1, description="How many lines to show, up to 2000")] = _MAX_LINES,
) -> str:
    """Show a text file of the repository, with line numbers."""
    data = await context.sandbox.read(path)
    if b"\0" in data[:8000]:
        raise ToolError(f"{path} is a binary file.")
    lines = (
        data.decode("utf-8-sig", "replace").replace("\r\n", "\n").removesuffix("\n").split("\n")
        if data
        else []
    )
    shown = lines[offset - 1 : offset - 1 + min(limit, _MAX_LINES)]
    if not shown:
        return f"{path} has {len(lines)} lines."
    rest = len(lines) - (offset - 1 + len(shown))
    more = [f"[{rest} more lines; go on with offset={offset + len(shown)}]"] if rest else []
    return "\n".join([*(f"{number}\t{line}" for number, line in enumerate(shown, offset)), *more])


@tool(idempotent=True, paths=["path"])
async def write_file(context: ToolContext, path: str, content: str) -> str:
    """Create a file of the repository, or replace all of it."""
    await context.sandbox.write(path, content.encode())
    return f"Wrote {path}."


@tool(paths=["path"])
async def edit_file(
    context: ToolContext,
    path: str,
    old_text: Annotated[str, Field(min_length=1)],
    new_text: str,
    replace_all: bool = False,
) -> str:
    """Replace an exact piece of text in a file. It must occur once, unless replace_all is set."""
    data = await context.sandbox.read(path)
    old, new = old_text.encode(), new_text.encode()
    # `read_file` shows no line endings, so the model cannot know that they are CRLF.
    if b"\r\n" in data and (old not in data or data.count(b"\r\n") == data.count(b"\n")):
        old, new = (re.sub(rb"\r?\n", b"\r\n", text) for text in (old, new))
    count = data.count(old)
    if count == 0:
        raise ToolError(f"old_text is not in {path}. Read the file, and copy the text exactly.")
    if count > 1 and not replace_all:
        raise ToolError(
            f"old_text occurs {count} times in {path}. Add the lines around it, or set replace_all."
        )
    await context.sandbox.write(path, data.replace(old, new))
    return f"Edited {path}." if count == 1 else f"Edited {path} in {count} places."
