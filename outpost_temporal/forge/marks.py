"""Hidden marks in what Outpost writes on a forge, by which it knows its own words again.

Authors cannot serve for that: the token may be that of a person who also reviews.
"""

import re
from typing import NamedTuple

_LAST_LINE = re.compile(r"(?:^|\n)<!-- outpost (\w+) ([\w-]+) -->\s*\Z")
_OPENING = "<!-- outpost description -->"
_SECTION = re.compile(rf"^{_OPENING}.*^<!-- outpost \w+ description -->", re.DOTALL | re.MULTILINE)


class Mark(NamedTuple):
    writer: str
    """Stands for one workflow. Nobody on the forge knows it before that has written there."""
    subject: str
    """What the text is, such as the reply to one comment. A writer says each thing once."""

    def on(self, text: str) -> str:
        return f"{text}\n\n<!-- outpost {self.writer} {self.subject} -->"


def mark_of(text: str) -> Mark | None:
    """Only a last line counts, so a person who quotes a reply is not taken for Outpost."""
    found = _LAST_LINE.search(text)
    return Mark(*found.groups()) if found else None


def with_description(body: str, writer: str, description: str) -> str:
    """`body` with Outpost's part of it replaced or added. What people wrote around that stays."""
    section = Mark(writer, "description").on(f"{_OPENING}\n\n{description}")
    if found := _SECTION.search(body):
        return body[: found.start()] + section + body[found.end() :]
    return f"{body}\n\n{section}".lstrip()


def is_described_by(body: str, writer: str) -> bool:
    return Mark(writer, "description").on("").strip() in body
