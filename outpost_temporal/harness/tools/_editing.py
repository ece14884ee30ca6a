"""Tools that change one file. They keep what `read_file` does not show: line endings, a BOM, and masked values."""

import asyncio
import codecs
import difflib
import re
from collections import Counter
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from outpost_temporal.domain import diffs
from outpost_temporal.domain.errors import ToolError
from outpost_temporal.domain.masks import bytes_of, text_of
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.write_back import as_read, keep_values, numbered_lines
from outpost_temporal.harness.encodings import is_binary, is_utf8, not_utf8, wide_encoding
from outpost_temporal.harness.tool import RichResult, ToolContext, Traits
from outpost_temporal.harness.tools._builtin import BuiltinTool

_MAX_NEAREST_LINES = 40
_MAX_DIFFED_BYTES = 2**20
_MAYBE_INSIDE_A_CHARACTER = re.compile(r"(?<=[\udc80-\udcff])[0-~]")
"""In Shift JIS, GBK and Big5, the byte after one that is not UTF-8 can look like ASCII."""


class _Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    old_text: Annotated[str, Field(min_length=1)]
    new_text: str
    replace_all: bool = False


async def _write_file(context: ToolContext, path: str, content: str) -> str:
    """Create a file of the repository with the folders above it, or replace all of it. To change a part, edit it."""
    old, kept = b"", []
    with suppress(ToolError):  # Then it is a new file, or the write will fail too.
        old = await context.sandbox.read(path)
    if wide_encoding(old) or not (is_binary(old) or is_utf8(old)):
        raise ToolError(not_utf8(path, old))
    if 2 * old.count(b"\r\n") > old.count(b"\n") and "\n" in content and "\r\n" not in content:
        content = _with_crlf(content)
        kept.append("CRLF line endings")
    if old.startswith(codecs.BOM_UTF8) and not content.startswith("\ufeff"):
        content = f"\ufeff{content}"
        kept.append("byte order mark")
    await context.sandbox.write(path, content.encode())
    keeping = f", keeping its {' and '.join(kept)}" if kept else ""
    report = f"Wrote {path}{keeping}.{await _masks_left(context, path, content)}"
    return await _with_diff(report, context.sandbox.mask, path, old, content.encode())


async def _edit_file(
    context: ToolContext,
    path: str,
    old_text: Annotated[str, Field(description="As it is in the file, with its indentation")] = "",
    new_text: str | None = None,
    replace_all: bool = False,
    edits: Annotated[
        tuple[_Edit, ...],
        Field(max_length=100, description="In place of old_text and new_text: several, in order"),
    ] = (),
) -> str:
    """Replace an exact piece of text in a file. It must occur once, unless replace_all is set.

    If one of several edits fails, none is made.
    """
    if old_text and new_text is not None and not edits:
        edits = (_Edit(old_text=old_text, new_text=new_text, replace_all=replace_all),)
    elif old_text or new_text or not edits:
        raise ToolError("Give either old_text and new_text, or edits. To make a new file, use write_file.")
    data, written = await context.sandbox.read(path), "\n".join(edit.new_text for edit in edits)
    if wide_encoding(data) or not (is_utf8(data) or _is_plain_ascii(written)):
        raise ToolError(not_utf8(path, data))
    text, count = text_of(data), 0
    for number, edit in enumerate(edits, 1):
        try:
            text, places = await asyncio.to_thread(_apply, edit, text, path, context.sandbox.mask)
        except ToolError as error:
            which = f"Edit {number} failed, so none was made. " if len(edits) > 1 else ""
            raise ToolError(f"{which}{error}") from None
        count += places
    if bytes_of(text) == data:
        raise ToolError(f"That would leave {path} as it is. To change line endings, use the shell.")
    await context.sandbox.write(path, bytes_of(text))
    where = "" if count == 1 else f" in {count} places"
    report = f"Edited {path}{where}.{await _masks_left(context, path, written)}"
    return await _with_diff(report, context.sandbox.mask, path, data, bytes_of(text))


async def _with_diff(report: str, mask: Masker, path: str, old: bytes, new: bytes) -> str:
    """The texts are masked before they are compared, since a hunk may hold only part of a secret."""

    def diff() -> str:
        before, after = (mask(data.decode("utf-8-sig", "backslashreplace")) for data in (old, new))
        return diffs.of_texts(mask(path), before, after)

    result = RichResult(report)
    if max(len(old), len(new)) <= _MAX_DIFFED_BYTES:
        result.diff = await asyncio.to_thread(diff)
    return result


def _is_plain_ascii(text: str) -> bool:
    """Whether it reads the same in a legacy encoding, and has none of the escapes that `read_file` shows there."""
    return text.isascii() and not re.search(r"\\x[89a-f][0-9a-f]", text)


def _with_crlf(text: str) -> str:
    return re.sub(r"\r?\n", "\r\n", text)


def _apply(edit: _Edit, text: str, path: str, mask: Masker) -> tuple[str, int]:
    """The text after an edit, and in how many places it was made."""
    pattern = re.compile(r"\r?\n".join(as_read(line, mask).pattern for line in edit.old_text.split("\n")))
    starts = [match.start() for match in pattern.finditer(text)]
    if not starts:
        raise ToolError(f"old_text is not in {path}. {_nearest(edit.old_text, text, mask)}")
    if len(starts) > 1 and not edit.replace_all:
        lines = ", ".join(str(text.count("\n", 0, start) + 1) for start in starts[:10])
        raise ToolError(
            f"old_text occurs {len(starts)} times in {path}, first on lines {lines}. "
            "Add the lines around it, or set replace_all."
        )
    if any(_MAYBE_INSIDE_A_CHARACTER.match(text, start) for start in starts):
        raise ToolError(
            f"{path} is not UTF-8, and old_text may begin inside one of its characters. Begin elsewhere."
        )

    def replacement(match: re.Match[str]) -> str:
        new = _with_crlf(edit.new_text) if _is_crlf_at(text, match.start()) else edit.new_text
        return keep_values(match[0], new, mask)

    return pattern.subn(replacement, text)


def _is_crlf_at(text: str, position: int) -> bool:
    """Whether that line ends in CRLF. A last line with no ending goes by the one before."""
    end = text.find("\n", position)
    return text.endswith("\r\n", 0, (text.rfind("\n") if end < 0 else end) + 1)


def _nearest(old: str, text: str, mask: Masker) -> str:
    """The lines that a failed edit was probably meant for. Each of its lines votes for where it would begin."""
    lines = numbered_lines(bytes_of(text).decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n"), mask)
    have = ["".join(line.split())[:200] for _, line in lines]
    wanted = ["".join(line.split())[:200] for line in old.strip("\r\n").split("\n")]
    positions = {line: at for at, line in enumerate(wanted) if re.search(r"\w", line)}
    votes = Counter(at - positions[line] for at, line in enumerate(have) if line in positions)
    if not votes and (
        close := difflib.get_close_matches(longest := max(wanted, key=len), have[:20_000], 1, 0.5)
    ):
        votes[have.index(close[0]) - wanted.index(longest)] = 1
    if not votes:
        return "Nothing in it is like that. Read the file, and copy the text exactly."
    start = max(0, votes.most_common(1)[0][0])
    shown = lines[max(0, start - 1) : start + min(len(wanted), _MAX_NEAREST_LINES) + 1]
    spacing = (
        " They differ from it only in spaces or tabs." if have[start : start + len(wanted)] == wanted else ""
    )
    return "\n".join([f"These lines are the nearest.{spacing}", *(f"{n}\t{line[:500]}" for n, line in shown)])


async def _masks_left(context: ToolContext, path: str, written: str) -> str:
    """A note on a mask that was written as plain text. The model could not tell: a value would read the same."""
    masks = context.sandbox.mask.masks_in(written)
    text = text_of(await context.sandbox.read(path)) if masks else ""
    left = next((mask for mask in masks if mask in text), None)
    return f" It holds the very text {left}, which is a mask and not that variable's value." if left else ""


write_file = BuiltinTool(_write_file, Traits(idempotent=True, paths=("path",)))
edit_file = BuiltinTool(_edit_file, Traits(paths=("path",)))
