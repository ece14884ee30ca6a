"""Tools that find files and lines. Git does the work, since it is the one program that every sandbox has."""

import asyncio
import re
import shlex
from collections.abc import Collection, Sequence
from typing import Annotated, NamedTuple

from pydantic import Field

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.domain.text import CUT_AT_START, digest
from outpost_temporal.harness.tool import ToolContext, Traits
from outpost_temporal.harness.tools._builtin import PAGE, BuiltinTool, stdout_of
from outpost_temporal.harness.tools._git import GIT
from outpost_temporal.harness.tools._patterns import as_perl, needs_perl, pathspecs
from outpost_temporal.sandbox.output import Completed

_MAX_FILES = 1000
_MAX_MATCHES = 200
_MAX_LINE = 500
_IN_NO_FILE = digest("a text that no file holds")
_LINE = re.compile(r"(?:--\n)?([^\0]+)\0(\d+)\0(?:(\d+)\0)?([^\n]*)\n")
# Both are in the escapes of `printf`, and mean the same in Perl's syntax and in POSIX's.
_WIDE_START = r"^(\377\376|\376\377|([ -~][^\001-\011\013-\377]){4}|([^\001-\011\013-\377][ -~]){4})"
"""A byte order mark, or ASCII in which every other byte is zero."""
_LONE_HIGH_BYTE = r"(^|[\t -~])[\200-\377]([\t\r -~]|$)"
"""No UTF-8 text has one."""

Glob = Annotated[
    str | None,
    Field(description="A glob such as *.{ts,js} or src/**/*.py. Without a slash it matches at any depth"),
]
Offset = Annotated[int, Field(ge=1, description="The first result to show, counted from 1")]


class _Line(NamedTuple):
    path: str
    number: int
    column: int
    """Of the match, in bytes from 1. It is 0 for a line of context."""
    text: str


class _Place(NamedTuple):
    """Where to look. What git ignores is left out, unless the folder itself is ignored."""

    specs: list[str]
    exclusion: list[str]

    @classmethod
    async def of(cls, context: ToolContext, path: str, glob: str | None) -> "_Place":
        folder = context.sandbox.relative(path)
        asking = [*GIT, "check-ignore", "--quiet", "--no-index", f"./{folder}"]
        is_ignored = folder != "." and (await context.sandbox.run(asking)).exit_code == 0
        return cls(pathspecs(folder, glob), [] if is_ignored else ["--exclude-standard"])


async def _list_files(context: ToolContext, path: str = ".", pattern: Glob = None, offset: Offset = 1) -> str:
    """List the files under a folder of the repository. Those that git ignores are left out, unless path is one."""
    files = await _files(context, await _Place.of(context, path, pattern))
    return _page(files, offset, _MAX_FILES, "files") if files else "No files."


async def _files(context: ToolContext, place: _Place) -> list[str]:
    async def listed(*flags: str) -> set[str]:
        done = await context.sandbox.run([*GIT, "ls-files", "-z", *flags, "--", *place.specs])
        return set(_whole_output(done).split("\0")[:-1])

    tracked, new = (
        await listed("--cached", "--recurse-submodules"),
        await listed("--others", *place.exclusion),
    )
    return sorted((tracked | new) - await listed("--deleted"))


async def _search(
    tool: ToolContext,
    pattern: Annotated[str, Field(description="A regular expression, as in Perl or Python, for one line")],
    path: str = ".",
    glob: Glob = None,
    ignore_case: bool = False,
    context: Annotated[int, Field(ge=0, le=50, description="How many lines to show around each match")] = 0,
    offset: Offset = 1,
) -> str:
    """Find the lines that match, in a file or a folder. Files that git ignores are left out, unless path is one."""
    place = await _Place.of(tool, path, glob)
    flags = ["--text", "--column", f"--context={context}", *(["-i"] if ignore_case else [])]
    done = await _grep(tool, place, shlex.join([*flags, "-P", "-e", as_perl(pattern)]))
    # Git may lack Perl's syntax, or the pattern be POSIX's.
    if done.exit_code == 128 and not needs_perl(pattern):
        done = await _grep(tool, place, shlex.join([*flags, "-E", "-e", pattern]))
    lines = await _permitted_lines(tool, done)
    if results := await asyncio.to_thread(_results, lines, context):
        answer = _page(results, offset, _MAX_MATCHES, "matches")
    elif (glob or path != ".") and not await _has_files(tool, place):
        raise ToolError("No file that can be searched has that path and glob, so nothing was searched.")
    else:
        answer = "No matches."
    return answer + await _note_on_encodings(tool, place, pattern, lines)


async def _has_files(context: ToolContext, place: _Place) -> bool:
    """Whether a search there reads any file: it follows no link, and shows none that the permissions deny."""
    done = await _grep(context, place, f"--text --files-without-match -F -e {_IN_NO_FILE}")
    return any(map(context.permits, stdout_of(done).split("\0")[:-1]))


async def _grep(context: ToolContext, place: _Place, options: str, locale: str = "C.UTF-8") -> Completed:
    """Search the files on disk, and then the tracked ones if an ignore rule has hidden any from the first search."""
    git, specs = shlex.join(GIT), shlex.join(place.specs)
    return await context.sandbox.run(
        f"export LC_ALL={locale}\n"
        f'look() {{ {git} grep "$@" -nz {options} -- {specs} || [ $? = 1 ] || exit 128; }}\n'
        f"look --no-index {shlex.join(place.exclusion)}\n"
        f'[ -z "$({git} ls-files --cached --ignored --exclude-standard -- {specs})" ] || look --recurse-submodules'
    )


def _whole_output(done: Completed) -> str:
    if (output := stdout_of(done)).startswith(CUT_AT_START):
        raise ToolError(
            "The results come to over 16 MiB. Ask for fewer, with a narrower path, glob or pattern."
        )
    return output


async def _permitted_lines(context: ToolContext, done: Completed) -> list[_Line]:
    def parse() -> list[_Line]:
        found = {_Line(each[1], int(each[2]), int(each[3] or 0), each[4]) for each in _LINE.finditer(output)}
        permitted = set(filter(context.permits, {line.path for line in found}))
        return sorted(line for line in found if line.path in permitted)

    output = _whole_output(done)
    return await asyncio.to_thread(parse)


def _results(lines: Sequence[_Line], context: int) -> list[str]:
    """One text for each match, in grep's form, with the lines around it that no earlier match has shown."""
    binary = {line.path for line in lines if "\0" in line.text}
    results = [f"{path}: a binary file that matches" for path in sorted(binary)]
    before: list[str] = []
    last_match = previous = _Line("", 0, 0, "")
    for line in (line for line in lines if line.path not in binary):
        if context and previous.path and (line.path, line.number) != (previous.path, previous.number + 1):
            before.append("--")
        if line.column:
            results.append("\n".join([*before, _shown(line)]))
            before, last_match = [], line
        elif line.path == last_match.path and line.number <= last_match.number + context:
            results[-1] += f"\n{_shown(line)}"
        else:
            before.append(_shown(line))
        previous = line
    return results


def _shown(line: _Line) -> str:
    text, separator = line.text.rstrip("\r").removeprefix("\ufeff"), ":" if line.column else "-"
    if len(text) > _MAX_LINE:
        start = max(0, len(text.encode()[: line.column].decode(errors="ignore")) - _MAX_LINE // 4)
        text = f"{text[start : start + _MAX_LINE]} [from column {start + 1} of {len(text)}; read_file has the rest]"
    return separator.join([line.path, str(line.number), text])


async def _note_on_encodings(
    context: ToolContext, place: _Place, pattern: str, found: Sequence[_Line]
) -> str:
    """Name the files in which the search may have missed something, or which it shows wrongly."""

    async def having(bytes_pattern: str, flag: str) -> list[_Line]:
        for syntax in ("-P", "-E"):  # The first is far quicker, where git has it.
            done = await _grep(
                context, place, f"""{flag} -o {syntax} -e "$(printf '{bytes_pattern}')" """, "C"
            )
            if done.exit_code == 0:
                break
        return await _permitted_lines(context, done)

    wide = {line.path for line in await having(_WIDE_START, "--text") if line.number == 1}
    legacy = {line.path for line in found if "\ufffd" in line.text and "\0" not in line.text}
    if not pattern.isascii():
        legacy |= {line.path for line in await having(_LONE_HIGH_BYTE, "-I")}
    return _note("Not searched, since they are UTF-16 and not UTF-8", wide) + _note(
        "Not UTF-8, so only their ASCII is matched and shown", legacy
    )


def _note(what: str, paths: Collection[str]) -> str:
    more = f", and {len(paths) - 10} more" if len(paths) > 10 else ""
    return f"\n[{what}: {', '.join(sorted(paths)[:10])}{more}]" if paths else ""


def _page(results: Sequence[str], offset: int, limit: int, what: str) -> str:
    shown: list[str] = []
    room = PAGE
    for result in results[offset - 1 : offset - 1 + limit]:
        if (room := room - len(result) - 1) < 0 and shown:
            break
        shown.append(result)
    if (following := offset + len(shown)) <= len(results):
        shown.append(f"[{len(results) - following + 1} more {what}; go on with offset={following}]")
    return "\n".join(shown) or f"There are only {len(results)} {what}."


list_files = BuiltinTool(_list_files, Traits(read_only=True, paths=("path",)))
search = BuiltinTool(_search, Traits(read_only=True, paths=("path",)))
