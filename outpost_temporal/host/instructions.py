"""Steers and answers in the store, whole and restorable. Events and the workflow's state have only cut copies."""

import re
from collections.abc import Sequence

from outpost_temporal.domain.calls import Answered
from outpost_temporal.domain.steering import Steer
from outpost_temporal.domain.text import quoted
from outpost_temporal.host.records import Records

_NAME = re.compile(r".*/(steer|answered)-(\d+)")


async def keep_steers(records: Records, steers: Sequence[Steer]) -> None:
    for steer in steers:
        await records.keep_prompt(records.ref(f"steer-{steer.number}"), steer.text)


async def keep_answers(records: Records, answers: Sequence[Answered]) -> None:
    for each in answers:
        text = f"The agent asked: {quoted(each.question)}\nThe user answered: {each.answer}"
        await records.keep_prompt(records.ref(f"answered-{each.number}"), text)


def numbered(names: Sequence[str], kind: str) -> dict[int, str]:
    """Those of a dispatch's records that are of the `kind` "steer" or "answered", in order and by their numbers."""
    matches = filter(None, map(_NAME.fullmatch, names))
    return dict(sorted((int(match[2]), match[0]) for match in matches if match[1] == kind))
