"""Tools that read and change one file."""

import asyncio
import bisect
import re
from typing import Annotated

from pydantic import Field

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.domain.masks import bytes_of, text_of
from outpost_temporal.domain.write_back import as_read, keep_values, numbered_lines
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
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").removesuffix("\n")
    total = text.count("\n") + 1 if data else 0
    if offset > total:
        return f"{path} has {total} lines."
    lines = await asyncio.to_thread(numbered_lines, text, context.sandbox.mask)
    first = bisect.bisect_right(lines, offset, key=lambda line: line[0]) - 1
    end = first + min(limit, _MAX_LINES)
    more = [
        f"[{total - number + 1} more lines; go on with offset={number}]" for number, _ in lines[end : end + 1]
    ]
    return "\n".join([*(f"{number}\t{line}" for number, line in lines[first:end]), *more])


@tool(idempotent=True, paths=["path"])
async def write_file(context: ToolContext, path: str, content: str) -> str:
    """Create a file of the repository, or replace all of it."""
    await context.sandbox.write(path, content.encode())
    return f"Wrote {path}.{await _masks_left(context, path, content)}"


@tool(paths=["path"])
async def edit_file(
    context: ToolContext,
    path: str,
    old_text: Annotated[str, Field(min_length=1)],
    new_text: str,
    replace_all: bool = False,
) -> str:
    """Replace an exact piece of text in a file. It must occur once, unless replace_all is set."""
    text, mask = text_of(await context.sandbox.read(path)), context.sandbox.mask
    old, new = old_text, new_text
    # `read_file` shows no line endings, so the model cannot know that they are CRLF.
    if "\r\n" in text and (text.count("\r\n") == text.count("\n") or not as_read(old, mask).search(text)):
        old, new = (re.sub(r"\r?\n", "\r\n", each) for each in (old, new))
    edited, count = await asyncio.to_thread(
        as_read(old, mask).subn, lambda match: keep_values(match[0], new, mask), text
    )
    if count == 0:
        raise ToolError(f"old_text is not in {path}. Read the file, and copy the text exactly.")
    if count > 1 and not replace_all:
        raise ToolError(
            f"old_text occurs {count} times in {path}. Add the lines around it, or set replace_all."
        )
    await context.sandbox.write(path, bytes_of(edited))
    places = "" if count == 1 else f" in {count} places"
    return f"Edited {path}{places}.{await _masks_left(context, path, new_text)}"


async def _masks_left(context: ToolContext, path: str, written: str) -> str:
    """A note on a mask that was written as plain text. The model could not tell: a value would read the same."""
    masks = context.sandbox.mask.masks_in(written)
    text = text_of(await context.sandbox.read(path)) if masks else ""
    left = next((mask for mask in masks if mask in text), None)
    return f" It holds the very text {left}, which is a mask and not that variable's value." if left else ""
