"""Reading what an agent should act on. Only people with write access give instructions."""

from collections.abc import Collection, Iterable

from outpost_temporal.domain.feedback import check_key, reply_subject
from outpost_temporal.domain.remarks import Comment, FailedCheck
from outpost_temporal.domain.text import cut
from outpost_temporal.forge.marks import mark_of
from outpost_temporal.forge.protocol import Forge

MAX_COMMENTS, MAX_CHECKS = 30, 10
"""For one round. The rest wait for the next."""
_MAX_COMMENT = 65_536
_MAX_BYTES = 200_000
_HUNK_LINES = 8


class Writers:
    """Who may write to the repository. It asks once for each user, so use a new one for each look."""

    def __init__(self, forge: Forge) -> None:
        self._forge = forge
        self._known: dict[str, bool] = {"": False}

    async def include(self, user: str) -> bool:
        if user not in self._known:
            self._known[user] = await self._forge.may_write(user)
        return self._known[user]

    async def subjects(self, comments: Iterable[Comment]) -> set[str]:
        """All that Outpost has said, in this workflow or another. A mark that a stranger wrote counts for nothing."""
        marked = [(comment, mark) for comment in comments if (mark := mark_of(comment.body))]
        return {
            mark.subject for comment, mark in marked if comment.by_app or await self.include(comment.author)
        }

    async def instructions(self, comments: Iterable[Comment]) -> list[Comment]:
        """Those that people with write access wrote, oldest first."""
        return [
            comment
            for comment in sorted(comments, key=lambda comment: comment.created)
            if comment.body.strip() and not mark_of(comment.body) and await self.include(comment.author)
        ]


async def unanswered(forge: Forge, number: int, handled: Collection[str]) -> list[Comment]:
    """As many of the comments that await a reply as fit in a round."""
    writers, everything = (
        Writers(forge),
        [*await forge.comments(number), *await forge.review_comments(number)],
    )
    said = await writers.subjects(everything)
    fresh = [each for each in everything if each.key not in handled and reply_subject(each) not in said]
    taken, size = list[Comment](), 0
    for comment in (await writers.instructions(fresh))[:MAX_COMMENTS]:
        hunk = comment.hunk and cut("\n".join(comment.hunk.splitlines()[-_HUNK_LINES:]), 2000)
        taken.append(comment.model_copy(update={"body": cut(comment.body, _MAX_COMMENT), "hunk": hunk}))
        if (size := size + len(taken[-1].model_dump_json().encode())) > _MAX_BYTES:
            break
    return taken


async def new_failures(forge: Forge, head: str, handled: Collection[str]) -> list[FailedCheck]:
    failed = await forge.failed_checks(head, lambda name: check_key(head, name) not in handled)
    return [each.model_copy(update={"output": cut(each.output, 8000)}) for each in failed[:MAX_CHECKS]]
