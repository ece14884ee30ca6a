"""All that the commands print. Whoever wrote a text, it stays text."""

import json

from rich.console import Console
from rich.text import Text

from outpost_temporal.domain.text import printable, well_formed

stdout = Console(soft_wrap=True)
stderr = Console(soft_wrap=True, stderr=True)


def say(text: str = "", style: str = "", *, end: str = "\n") -> None:
    """Progress."""
    write(stderr, text, style, end=end)


def show(text: str = "", style: str = "") -> None:
    """A result."""
    write(stdout, text, style)


def write(console: Console, text: str, style: str, *, end: str = "\n") -> None:
    console.print(Text(printable(well_formed(text)), style), end=end)


def show_json(data: object) -> None:
    print(json.dumps(data), flush=True)


def labelled(label: str, text: str) -> str:
    """`text` after its label. Further lines are indented, so that none can pass for the command's own."""
    first, *rest = text.strip().splitlines() or [""]
    return "\n".join([label + first, *((" " * len(label) + each).rstrip() for each in rest)])
