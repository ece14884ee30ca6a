"""The tool that shows one file."""

import asyncio
import bisect
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.write_back import numbered_lines
from outpost_temporal.harness import images
from outpost_temporal.harness.encodings import is_binary, is_utf8, not_utf8, wide_encoding
from outpost_temporal.harness.tool import RichResult, ToolContext, Traits
from outpost_temporal.harness.tools._builtin import PAGE, BuiltinTool

_MAX_LINES = 2000


async def _read_file(
    context: ToolContext,
    path: str,
    offset: Annotated[int, Field(ge=1, description="The first line to show, counted from 1")] = 1,
    limit: Annotated[int, Field(ge=1, description="How many lines to show, up to 2000")] = _MAX_LINES,
    column: Annotated[int, Field(ge=1, description="For a very long line: its first character to show")] = 1,
) -> str:
    """Show a file of the repository, or a long result that was kept.

    Each line comes after its number and a tab, which are not part of the file. It shows images too, if you take them.
    """
    data = await context.sandbox.read(path)
    if not context.sandbox.is_kept_result(path):
        if images.looks_like_image(data):
            return await _picture(context, path, data)
        if wide_encoding(data):
            raise ToolError(not_utf8(path, data))
        if is_binary(data):
            raise ToolError(f"{path} is a binary file.")
    text = data.decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n").removesuffix("\n")
    total = text.count("\n") + 1 if data else 0
    if offset > total:
        return f"{path} has {total} lines."
    page = await asyncio.to_thread(_page, text, context.sandbox.mask, offset, column, min(limit, _MAX_LINES))
    if is_utf8(data):
        return page
    return f"{page}\n[{path} is not UTF-8. Its other bytes are shown like \\xe9, and cannot be typed in an edit.]"


def _page(text: str, mask: Masker, offset: int, column: int, limit: int) -> str:
    """Whole lines from `offset` while they fit, or else a part of the first. It ends with how to go on."""
    lines, total = numbered_lines(text, mask), text.count("\n") + 1
    first = bisect.bisect_right(lines, offset, key=lambda line: line[0]) - 1
    shown: list[str] = []
    room = PAGE
    for number, whole in lines[first : first + limit + 1]:
        line = whole if shown else whole[column - 1 :]
        if not shown and len(line) > room:
            more = f"[{len(line) - room} more characters; go on with offset={number}, column={column + room}]"
            return f"{number}\t{line[:room]}\n{more}"
        if len(shown) == limit or len(line) > room:
            return "\n".join([*shown, f"[{total - number + 1} more lines; go on with offset={number}]"])
        shown.append(f"{number}\t{line}")
        room -= len(shown[-1]) + 1
    return "\n".join(shown)


async def _picture(context: ToolContext, path: str, data: bytes) -> str:
    description, image = await asyncio.to_thread(images.for_model, data, path)
    if not context.sees_images:
        raise ToolError(f"{description} This model is not shown images.")
    result = RichResult(description)
    result.images = (image,)
    return result


class _ReadFile(BuiltinTool):
    def needs_permission(self, inputs: Mapping[str, Any], context: ToolContext) -> bool:
        return not context.sandbox.is_kept_result(inputs["path"])


read_file = _ReadFile(_read_file, Traits(read_only=True, paths=("path",)))
