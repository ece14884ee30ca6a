"""Which labelled issues are to be worked on.

The record of that is on the issue, in Outpost's own comments, and so outlasts any workflow's history.
"""

from typing import NamedTuple

from outpost_temporal.domain.request import MAX_BRIEF_BYTES
from outpost_temporal.forge.feedback import Writers
from outpost_temporal.forge.marks import Mark
from outpost_temporal.forge.once import ensure_comment
from outpost_temporal.forge.protocol import Forge, Issue, Labelling

_AGAIN = "take the label off and put it on again."


class Task(NamedTuple):
    brief: str
    labelling: int
    attempt: int
    """How many workflows for this issue have ended without a pull request, plus one."""


async def task_for(forge: Forge, issue: Issue, label: str) -> Task | None:
    """None if the issue is taken, or its label is a stranger's. An issue that cannot be taken is told why."""
    writers, comments = Writers(forge), await forge.comments(issue.number)
    said = await writers.subjects(comments)
    started, stopped = _labellings(said, "started"), _labellings(said, "stopped")
    if started - stopped:
        return None
    labelling = await forge.labelling(issue, label)
    if labelling is None or labelling.id in stopped | _labellings(said, "refused"):
        return None
    if not await writers.include(labelling.by):
        return None
    if labelling.edited_since:
        problem = f"The issue may have been edited since it was labelled. If it says what you want, {_AGAIN}"
        await _refuse(forge, issue, labelling, problem)
        return None
    paragraphs = [issue.title, issue.body, f"That is issue #{issue.number}, {issue.url}. Resolve it."]
    paragraphs += [f"{each.author} comments:\n{each.body}" for each in await writers.instructions(comments)]
    brief = "\n\n".join(filter(None, paragraphs))
    if len(brief.encode()) > MAX_BRIEF_BYTES // 2:
        await _refuse(forge, issue, labelling, f"With its comments it is over 512 KiB. Shorten it, {_AGAIN}")
        return None
    return Task(brief, labelling.id, len(stopped) + 1)


def _labellings(subjects: set[str], event: str) -> set[int]:
    ids = (subject.removeprefix(f"{event}-") for subject in subjects if subject.startswith(f"{event}-"))
    return {int(id) for id in ids if id.isdecimal()}


async def _refuse(forge: Forge, issue: Issue, labelling: Labelling, problem: str) -> None:
    mark = Mark("intake", f"refused-{labelling.id}")
    await ensure_comment(forge, issue.number, mark, f"No agent was started. {problem}")
