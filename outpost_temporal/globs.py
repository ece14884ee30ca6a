"""Matching paths against globs as `.gitignore` does, in time that is linear in the path."""

import functools
import re
from collections.abc import Callable

from outpost_temporal.domain.text import well_formed

_PART = re.compile(r"\*\*/|\*\*|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]])*+\]|\\?.", re.DOTALL)
_MEMBER = re.compile(r"\[:[a-z]+:\]|\\?.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def covers(glob: str, path: str, *, any_case: bool = False) -> bool:
    """Without a slash a glob matches at any depth, and a folder stands for all in it.

    Unlike in git, brackets also stand for themselves, so `app/[id]/` covers the folder of that name.
    """
    readings = (True, False) if "[" in glob or "\\" in glob else (False,)
    return any(_matcher(glob, any_case, brackets)(well_formed(path)) for brackets in readings)


def check_glob(glob: str) -> str:
    """A validator for a config's field."""
    if not glob.strip("/") or glob.startswith("!"):
        raise ValueError(f"{glob!r} is no glob of paths; write it like docs/** or *.pem")
    return glob


@functools.lru_cache(4096)
def _matcher(glob: str, any_case: bool, brackets: bool) -> Callable[[str], object]:
    import re2

    text = well_formed(glob).removeprefix("./").removesuffix("/")
    text = (text.removeprefix("/") if "/" in text else f"**/{text}").removesuffix("/**")
    parts = _PART.findall(text) if brackets else re.findall(r"(?s)\*\*/|\*\*|.", text)
    options = re2.Options()
    options.dot_nl, options.case_sensitive, options.log_errors = True, not any_case, False
    try:
        match: Callable[[str], object] = re2.compile(
            "".join(map(_regex, parts)) + "(?:/.*)?", options
        ).fullmatch
    except re2.error:  # Brackets that are no set, such as [z-a].
        if not brackets:
            raise
        return _matcher(glob, any_case, False)
    return match


def _regex(part: str) -> str:
    if part in _WILDCARDS:
        return _WILDCARDS[part]
    if part.startswith("[") and len(part) > 1:
        negated = part[1] in "!^"
        members = "".join(map(_member, _MEMBER.findall(part[1 + negated : -1])))
        # The slash is written as a range, so that a leading `-` cannot make one with it.
        return f"[^/-/{members}]" if negated else f"[{members}]"
    return _literal(part[-1])


def _member(text: str) -> str:
    return text if text == "-" or text.startswith("[:") else _literal(text[-1])


def _literal(character: str) -> str:
    return f"\\x{{{ord(character):x}}}"
