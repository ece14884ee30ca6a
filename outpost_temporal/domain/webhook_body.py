"""The body of a webhook: the keys of Standard Webhooks for programs, beside those of a Slack message."""

import html

from pydantic import JsonValue
from pydantic_core import to_json

from outpost_temporal.domain.calls.notifying import Deliver
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import cut, line, printable

_MAX_DETAIL = 4000
_MAX_SECTION = 2900
"""Slack refuses a section of over 3,000 characters."""
_NOT_A_BACKTICK = "\u02cb"
"""It looks like one, but ends no code. An apostrophe would change what a shell makes of a command."""


def body_of(call: Deliver, mask: Masker) -> bytes:
    """Text is masked before it is cut or escaped, since either would hide a secret from the masker."""
    notice = call.notice
    subject, id, says = notice.subject.replace("_", " ").capitalize(), mask(notice.id), mask(notice.says)
    detail = cut(
        "\n".join(_without_cut_secret(each, mask) for each in mask(notice.detail).split("\n")), _MAX_DETAIL
    )
    commands = [mask(command) for command in notice.commands]
    own: dict[str, JsonValue] = {"id": id, "summary": f"{subject} {id} {says}.", "detail": detail}
    facts = {name: mask.data(value) for name, value in notice.facts.items()}

    heading = f"{subject} `{_escaped(line(id, 200))}` {_escaped(line(says, 300))}."
    sections = [heading, *(_code_block(text) for text in (detail, "\n".join(commands)) if text.strip())]
    return to_json(
        {
            "type": f"{notice.subject}.{notice.kind}",
            "timestamp": call.at,
            "data": {**facts, **own, "commands": commands},
            # Slack would make links of the addresses in `text`, so an agent's words are only in verbatim blocks.
            "text": heading,
            "blocks": [
                {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}
                for text in sections
            ],
            "unfurl_links": False,
            "unfurl_media": False,
        }
    )


def _without_cut_secret(text: str, mask: Masker) -> str:
    """A summary was cut before it came here, and so may end in the beginning of a secret."""
    return mask.split(text[:-1])[0] + "…" if text.endswith("…") else text


def _escaped(text: str) -> str:
    """In mrkdwn, every mention and link begins with `<`."""
    return html.escape(printable(text), quote=False).replace("`", _NOT_A_BACKTICK)


def _code_block(text: str) -> str:
    limit = _MAX_SECTION
    while len(escaped := _escaped(cut(text, limit))) > _MAX_SECTION:
        limit = limit * 3 // 4
    return f"```\n{escaped}\n```"
