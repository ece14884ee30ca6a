"""Enough of the shell's grammar to tell which commands a line would run."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

_TOKEN = re.compile(
    r"""
      (?P<harmless> [0-9]?>&[0-9] (?![^\s;&|)]) | [0-9]?>>?[ \t]*/dev/null (?![^\s;&|)]) | [ \t]+ )
    | (?P<separator> [;&|\n()] )
    | (?P<word> (?: [^\s;&|()<>'"\\] | \\[^\n] | '[^']*' | "(?:[^"\\]|\\[^\n])*" )+ )
    | (?P<other> . )
    """,
    re.VERBOSE | re.DOTALL,
)
_MAX_OPTION_WORDS = 20
_QUOTED = re.compile(r"""\\.|'[^']*'|("(?:[^"\\]|\\.)*")""")
_COMPUTED = re.compile(r"^#|`|\$[({']")
# These run their arguments, or are the grammar before a command.
_WRAPPERS = frozenset(
    [
        "!",
        "{",
        "if",
        "then",
        "elif",
        "else",
        "while",
        "until",
        "do",
        "time",
        "command",
        "builtin",
        "exec",
        "eval",
        "env",
        "sudo",
        "doas",
        "nohup",
        "nice",
        "setsid",
        "stdbuf",
        "timeout",
        "watch",
        "xargs",
        "find",
        "busybox",
        "sh",
        "bash",
        "dash",
        "zsh",
    ]
)


@dataclass(frozen=True)
class Script:
    commands: list[str]
    """Its simple commands, unquoted."""
    plain: bool
    """Whether those are all that it does: nothing is substituted, redirected, or left unparsed."""
    suspects: list[str]
    """Whatever it might run, also through a wrapper, a path or a substitution."""


def read_script(text: str) -> Script:
    commands: list[list[str]] = [[]]
    plain = True
    for token in _TOKEN.finditer(text):
        if token["separator"]:
            commands.append([])
        elif word := token["word"]:
            live = _QUOTED.sub(lambda part: part[1] or "_", word)
            plain = plain and not _COMPUTED.search(live) and "$'" not in word
            commands[-1].append(shlex.split(word)[0])
        elif token["other"]:
            plain = False
    commands = [words for words in commands if words]
    suspects = [suspect for words in commands for suspect in _suspects(words)]
    if not plain or any(_wraps(words) for words in commands):
        pieces = re.split(r"[;&|\n()`<>]", re.sub(r"""['"]|\\\n?""", "", text))
        suspects += [suspect for piece in pieces if piece.split() for suspect in _suspects(piece.split())]
    return Script([" ".join(words) for words in commands], plain, suspects)


def _wraps(words: list[str]) -> bool:
    return "=" in words[0] or words[0].isdecimal() or PurePosixPath(words[0]).name in _WRAPPERS


def _suspects(words: list[str]) -> list[str]:
    starts = range(min(len(words), 100) if _wraps(words) else 1)
    return [
        " ".join([name, *words[rest:]])
        for at in starts
        for name in {words[at], PurePosixPath(words[at]).name}
        for rest in _subcommands(words, at + 1)
    ]


def _subcommands(words: list[str], first: int) -> Iterator[int]:
    """Where a subcommand may begin, as `push` in `git -C . push`: at `first`, or after options and their values."""
    yield first
    for at in range(first + 1, min(len(words), first + _MAX_OPTION_WORDS)):
        if not any(word.startswith("-") for word in words[max(first, at - 2) : at]):
            return
        if not words[at].startswith("-"):
            yield at
