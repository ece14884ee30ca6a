"""Turning a model's globs and regular expressions into git's."""

import re

from outpost_temporal.domain.errors import ToolError

_MAX_ALTERNATIVES = 200
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_TOKEN = re.compile(r"\\.|\[\^?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]])*+\]|\^", re.DOTALL)
# GNU's marks for the ends of a word, and a line's start, which may have a byte order mark before it.
_FOR_PERL = {r"\<": r"\b(?=\w)", r"\>": r"\b(?<=\w)", "^": "^(?:\ufeff)?"}


def pathspecs(folder: str, glob: str | None) -> list[str]:
    """Those for the files under `folder` that match. A glob may be relative to the folder or to the top."""
    literal = f":(literal){folder}"
    if not glob:
        return [literal]
    excludes = glob.startswith("!")
    prefix = "" if folder == "." else re.sub(r"[\\*?\[]", r"\\\g<0>", folder) + "/"
    patterns = []
    for each in _expanded(glob.removeprefix("!").removeprefix("./").removeprefix("/")):
        each = each.removeprefix(f"{folder}/")
        anchored = each if "/" in each.rstrip("/") else f"**/{each}"
        # Brackets are also tried as themselves, for a name such as `app/[id]/`.
        for reading in {anchored.rstrip("/"), anchored.rstrip("/").replace("[", r"\[")}:
            patterns.append(f"{prefix}{reading}")
            if each.endswith("/") or not re.search(r"[*?]", each.rpartition("/")[2]):
                patterns.append(f"{prefix}{reading}/**")
    specs = [f":(glob{',exclude' if excludes else ''}){pattern}" for pattern in sorted(patterns)]
    return [literal, *specs] if excludes else specs


def _expanded(glob: str) -> list[str]:
    """`*.{ts,js}` as `*.ts` and `*.js`."""
    waiting, done = [glob], []
    while waiting:
        if braces := _BRACES.search(each := waiting.pop()):
            waiting += [each[: braces.start()] + word + each[braces.end() :] for word in braces[1].split(",")]
        else:
            done.append(each)
        if len(waiting) + len(done) > _MAX_ALTERNATIVES:
            raise ToolError(f"The glob has over {_MAX_ALTERNATIVES} alternatives. Use a simpler one.")
    return done


def as_perl(pattern: str) -> str:
    """A pattern for `git grep -P`, in which `$` also matches before a CRLF, and `\\w` any alphabet's letters."""
    if "\n" in pattern.strip("\n") or r"\n" in _TOKEN.findall(pattern):
        raise ToolError(
            "A match cannot span lines. Search for one of them, and use `context` to see the others."
        )
    return "(*ANYCRLF)(*UCP)" + _TOKEN.sub(
        lambda token: _FOR_PERL.get(token[0], token[0]), pattern.strip("\n")
    )


def needs_perl(pattern: str) -> bool:
    """Whether an extended regular expression would read it differently, and quietly match nothing."""
    return re.search(r"\\(?![wWsSbB])[a-zA-Z]|\(\?|\[[^\]]*\\[a-zA-Z]", pattern) is not None
