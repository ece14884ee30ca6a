"""Steers and answers in the store, whole and restorable. Events and the workflow's state have only cut copies."""

import math
import re
from collections.abc import Sequence

from outpost_temporal.domain.calls import Answered
from outpost_temporal.domain.steering import Steer
from outpost_temporal.domain.text import quoted
from outpost_temporal.host.records import Records

_NAME = re.compile(r".*/(?:steer-(?P<steer>\d+)|answered-(?P<before>\d+)-(?P<answer>\d+))")


async def keep_steers(records: Records, steers: Sequence[Steer]) -> None:
    for steer in steers:
        await records.keep_prompt(records.ref(f"steer-{steer.number}"), steer.text)


async def keep_answers(records: Records, answers: Sequence[Answered]) -> None:
    for each in answers:
        text = f"The agent asked: {quoted(each.question)}\nThe user answered: {each.answer}"
        await records.keep_prompt(records.ref(f"answered-{each.steers_before}-{each.number}"), text)


def in_order(names: Sequence[str]) -> dict[str, int | None]:
    """Those of a dispatch's records that are steers or answers, as they came. A steer has its number."""

    def place(match: re.Match[str]) -> tuple[int, float]:
        if match["steer"]:
            return int(match["steer"]), math.inf
        return int(match["before"]), int(match["answer"])

    matches = sorted(filter(None, map(_NAME.fullmatch, names)), key=place)
    return {match[0]: int(match["steer"]) if match["steer"] else None for match in matches}
