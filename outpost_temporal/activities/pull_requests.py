"""The activities of `OutpostPullRequest`. Each is safe to repeat."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from temporalio import activity
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal import wire
from outpost_temporal.activities.forges import Connection, connect
from outpost_temporal.activities.peers import leave_unknown_names_to_peers
from outpost_temporal.activities.status import read_status
from outpost_temporal.domain.calls import Done
from outpost_temporal.domain.calls import forge as calls
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.feedback import conflict_key
from outpost_temporal.domain.result import Failure, Result, Status
from outpost_temporal.domain.usage import Usage
from outpost_temporal.forge.feedback import new_failures, unanswered
from outpost_temporal.forge.marks import Mark
from outpost_temporal.forge.once import ensure_comment, ensure_description, ensure_pull
from outpost_temporal.host.host import Host
from outpost_temporal.store.prune import hold_conversation
from outpost_temporal.wire.runs import earlier_work
from outpost_temporal.workspace.merged_trees import descends
from outpost_temporal.workspace.merging import conflicts
from outpost_temporal.workspace.squashes import holds

_LONGEST_RETRY_S = 120
_FIRST_CONTACT_TRIES = 5


@asynccontextmanager
async def _connected(
    host: Host, names: calls.Names, *, tries: int | None = None
) -> AsyncIterator[Connection]:
    """A fault that names no time is retried ever more rarely, and is an error after `tries`."""
    try:
        async with leave_unknown_names_to_peers(), connect(host, names) as connection:
            yield connection
    except Retry as fault:
        if fault.after_s:
            raise
        attempt = activity.info().attempt
        if tries and attempt >= tries:
            raise OutpostError("configuration", f"{fault} Check the repository's url and api_url.") from None
        raise Retry(str(fault), min(_LONGEST_RETRY_S, 2 ** min(attempt - 1, 10))) from None


async def prepare(host: Host, call: calls.PreparePull) -> calls.Prepared:
    async with _connected(host, call.names, tries=_FIRST_CONTACT_TRIES) as remote:
        default = await remote.forge.default_branch()
        await remote.fetch()
        base = call.base or (
            call.starts_from if call.starts_from and await remote.tip(call.starts_from) else default
        )
        if not await remote.tip(base):
            raise OutpostError(
                "configuration",
                f"{remote.mirror.url} has no branch {base!r} to merge into. Push it, or name another.",
            )
    name, agent = host.catalog.agent(remote.entries.agent)
    return calls.Prepared(
        entries=remote.entries,
        agent=host.catalog.known_as(name),
        base=base,
        ceiling=agent.budget,
        priced=agent.priced,
        heartbeat_timeout_s=host.settings.heartbeat_timeout_s,
        max_history_events=host.settings.max_history_events,
    )


async def read_round(_: Host, call: calls.ReadRound) -> calls.RoundEnded:
    try:
        described = await activity.client().get_workflow_handle(call.dispatch_id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        described = None
    if described is None or described.workflow_type != wire.WORKFLOW_TYPE:
        raise OutpostError("configuration", f"Temporal has no dispatch {call.dispatch_id}. Check the id.")
    if described.close_time is None:
        raise Retry(f"Dispatch {call.dispatch_id} has not ended yet.", 5)
    status = wire.decode(Status, await read_status(call.dispatch_id))
    if call.for_its_work and status.result and status.result.base is None:
        status = await earlier_work(activity.client(), call.dispatch_id) or status
    terminated = Result[Any](
        outcome="failed",
        error=Failure(
            code="process", message="Temporal ended the dispatch. Its host's sweep saves any work."
        ),
        value=None,
        usage=status.usage + Usage(complete=False),
        agent=status.agent,
        turns=status.turn,
    )
    return calls.RoundEnded(result=(status.result or terminated).model_dump(), budget=status.budget)


async def hold(host: Host, call: calls.Hold) -> Done:
    await hold_conversation(host.store, host.ending(call.dispatch_id), call.by)
    return Done()


async def open_pull(host: Host, call: calls.OpenPull) -> calls.OpenedPull:
    mask = host.catalog.masker()
    async with _connected(host, call.names) as remote:
        await remote.fetch()
        tip, base_tip = await remote.tip(call.branch), await remote.tip(call.base)
        # A retry may find the branch gone, because the first attempt's pull request is already merged.
        has_work = [each for each in (tip, base_tip) if each and await _has(remote, each, call.head)]
        if not has_work:
            raise OutpostError(
                "conflict",
                f"On {remote.mirror.url}, that branch lacks the work, commit {call.head}. Push it there.",
            )
        title, description = mask(call.title), mask(call.description)
        pull = await ensure_pull(
            remote.forge, call.writer, call.branch, title, description, base=call.base, draft=call.draft
        )
        on_base = base_tip is not None and await descends(remote.mirror, base_tip, call.began_at)
    return calls.OpenedPull(number=pull.number, url=pull.url, has_earlier_commits=not on_base)


async def describe(host: Host, call: calls.DescribePull) -> Done:
    async with _connected(host, call.names) as remote:
        pull, description = await remote.forge.pull(call.number), host.catalog.masker()(call.description)
        await ensure_description(remote.forge, call.writer, pull, description)
    return Done()


async def say(host: Host, call: calls.Say) -> Done:
    post = call.post
    mark, text = Mark(call.writer, post.subject), host.catalog.masker()(post.text)
    async with _connected(host, call.names) as remote:
        await ensure_comment(remote.forge, post.number, mark, text, post.thread)
    return Done()


async def look(host: Host, call: calls.LookAtPull) -> calls.Seen:
    """Tips and conflicts come from git, since a forge updates its own view of them some time after a push."""
    async with _connected(host, call.names) as remote:
        pull = await remote.forge.pull(call.number)
        seen = calls.Seen(state=pull.state, base=pull.base)
        if call.running:
            status = wire.decode(Status, await read_status(call.running))
            return seen.model_copy(update={"paused": status.phase == "awaiting_budget"})
        if pull.state == "closed" or (pull.state == "open" and call.handled is None):
            return seen
        await remote.fetch()
        head, base_tip = await remote.tip(call.branch), await remote.tip(pull.base)
        if pull.state == "merged":
            lacks_work = bool(call.work and base_tip and not await _has(remote, base_tip, call.work))
            return seen.model_copy(update={"lacks_work": lacks_work})
        if not (head and base_tip):
            return seen
        handled = set(call.handled or ())
        found = {
            "head": head,
            "base_tip": base_tip,
            "comments": await unanswered(remote.forge, call.number, handled),
            "failed_checks": await new_failures(remote.forge, head, handled),
            "conflict": None
            if conflict_key(head) in handled
            else await conflicts(remote.mirror, head, base_tip),
        }
    return calls.Seen.model_validate(dict(seen) | found)


async def _has(remote: Connection, commit: str, work: str) -> bool:
    return await remote.mirror.resolve(work) is not None and await holds(remote.mirror, commit, work)
