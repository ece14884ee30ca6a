"""Writing to a forge so that a retry writes nothing twice. Forges take no idempotency key, so each looks first."""

from outpost_temporal.domain.text import line, well_formed
from outpost_temporal.forge.marks import Mark, is_described_by, mark_of, with_description
from outpost_temporal.forge.protocol import Forge, Pull

_MAX_TITLE = 240


async def ensure_pull(
    forge: Forge, writer: str, branch: str, title: str, description: str, *, base: str | None, draft: bool
) -> Pull:
    """The branch's pull request: the one that `writer` opened, else one that is open, else a new one.

    `writer` is letters and digits that stay the same over retries. `base` is by default the default branch.
    """
    pulls = await forge.pulls_from(branch)
    if own := next((pull for pull in pulls if is_described_by(pull.body, writer)), None):
        return own
    if other := next((pull for pull in pulls if pull.state == "open"), None):
        await ensure_description(forge, writer, other, description)
        return other
    title, body = well_formed(line(title, _MAX_TITLE)), with_description("", writer, description)
    return await forge.open_pull(branch, base or await forge.default_branch(), title, body, draft=draft)


async def ensure_description(forge: Forge, writer: str, pull: Pull, description: str) -> None:
    if (body := with_description(pull.body, writer, description)) != pull.body:
        await forge.describe(pull.number, body)


async def ensure_comment(forge: Forge, number: int, mark: Mark, text: str, thread: str | None = None) -> None:
    """A reply that its thread did not take is in the conversation, so both are searched."""
    earlier = [*await forge.comments(number), *(await forge.review_comments(number) if thread else ())]
    if not any(mark_of(comment.body) == mark for comment in earlier):
        await forge.comment(number, mark.on(text), thread)
