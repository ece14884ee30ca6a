"""`merge`: whether a dispatch's work may be merged, and which commit that is."""

import shlex
from pathlib import Path
from typing import Any

from outpost_temporal.cli import changes, report
from outpost_temporal.cli.checkout import SQUASHED, Checkout
from outpost_temporal.cli.fast_forward import fast_forward, require_at_rest
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.followed import merged_pull_request
from outpost_temporal.cli.ids import resolve_unmerged
from outpost_temporal.cli.known import Work, last_on_branch, location_of, work_of
from outpost_temporal.cli.merge_commit import make_merge
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say, show
from outpost_temporal.domain.calls import Location
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Result
from outpost_temporal.domain.text import line
from outpost_temporal.workspace.git import GitError
from outpost_temporal.workspace.merged_trees import descends
from outpost_temporal.workspace.message import TRAILER
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.squashes import holds, left_behind


async def merge(given: str | None, place: PlaceFlags, *, squash: bool, force: bool) -> None:
    if (checkout := await Checkout.current()) is None:
        raise OutpostError("configuration", f"{Path.cwd()} is not in a git repository. Go to your checkout.")
    into, head = await require_at_rest(checkout)
    async with Session.at(place) as session:
        work = await work_of(session, await resolve_unmerged(session, given))
        result = _ended(session, work)
        if (branch := result.branch) is None:
            raise OutpostError("conflict", f"Dispatch {work.id} {result.outcome}, and left no work to merge.")
        location = await location_of(session, work.id, result.repository)
        if later := await last_on_branch(session, checkout, work.id, branch):
            say(f"Dispatch {later.id} has worked on {branch} since.", "dim")
            work, result = later, _ended(session, later)
        merged_at = await merged_pull_request(session, work.id)
    if branch == into:
        raise OutpostError("conflict", f"You are on {branch} itself. Switch to the branch to merge it into.")
    tip = await _tip(checkout, location, branch, result.head or "")
    if await checkout.has_work(result.head or "", tip):
        show(f"{into} already has the work of {work.id}.")
        return
    if merged_at:
        remedy = "`git pull` brings that, with any changes that people made there."
        _object(f"The pull request of {work.id} was merged: {merged_at}", remedy, force=force)
    if objection := _objection(result) or await _rewritten(checkout, result, tip):
        remedy = f"Have it mended: {session.hint('reply', work.id, 'TEXT')}"
        _object(f"Dispatch {work.id} {objection}", remedy, force=force)
    elif tip != result.head:
        say(f"warning: {branch} has changed since the dispatch ended, and is merged as it is now.", "yellow")
    applying = f"{session.hint('diff', work.id)} | git -C {shlex.quote(str(checkout.path))} apply"
    remedy = f"Commit them, and merge again. Or add only the agent's work, uncommitted too: {applying}"
    await changes.require_committed(checkout, tip, remedy)
    if not squash and await descends(checkout, tip, head):
        commit = tip
    else:
        message = await _squashed(checkout, head, tip) if squash else f"Merge branch '{branch}'\n\n"
        message += f"{TRAILER}: {line(work.id, 1000)}\n"
        commit = await make_merge(checkout, head, tip, message, squash=squash)
        if paths := await left_behind(checkout, head, tip, commit):
            what = f"{into} has taken in a part of {branch}, so a merge would miss the later changes to"
            remedy = f"First take each from the branch, and commit: git restore --source {tip[:12]} -- FILE"
            _object(naming(what, paths)[0], remedy, force=force)
    await fast_forward(checkout, into, head, commit)
    summary = (await checkout.git("diff-tree", "-r", "--shortstat", head, commit)).strip()
    show(f"{'Squashed' if squash else 'Merged'} {branch} into {into}: {summary or 'no file changed'}")


def _object(objection: str, remedy: str, *, force: bool) -> None:
    if not force:
        raise OutpostError("conflict", f"{objection}\n{remedy}\nTo merge it as it is, give --force.")
    say(f"warning: {objection}", "yellow")


def _ended(session: Session, work: Work) -> Result[Any]:
    if work.result is None:
        raise OutpostError(
            "conflict", f"Dispatch {work.id} is still running. Wait for it: {session.hint('watch', work.id)}"
        )
    return work.result


def _objection(result: Result[Any]) -> str | None:
    """Why the work is not known to be good. It completes "Dispatch …"."""
    if result.outcome == "cancelled":
        return "was cancelled, so its work may be unfinished."
    if result.error:
        return f"failed ({result.error.code}): {line(result.error.message, 500)}"
    if result.check and not result.check.passed:
        return f"ended with a check that {report.failed_check(result.check)}"
    return None


async def _rewritten(checkout: Checkout, result: Result[Any], tip: str) -> str | None:
    head, tips = result.head or "", {result.branch: tip}
    pushed = await checkout.resolve(f"refs/remotes/origin/{result.branch}")
    if pushed and not await descends(checkout, tip, pushed):
        tips[f"origin/{result.branch}"] = pushed
    for name, commit in tips.items():
        if not (await checkout.resolve(head) and await holds(checkout, commit, head)):
            return f"ended at commit {head}, and {name} no longer has all that work."
    return None


async def _tip(checkout: Checkout, location: Location, branch: str, head: str) -> str:
    """Where the branch is now: on the remote that the worker pushed it to, or in this repository."""
    if checkout.is_folder_of(location):
        await checkout.catch_up(branch, head)
    if remote := checkout.remote_at(location):
        ref = f"refs/remotes/{remote}/{branch}"
        try:
            await checkout.git("fetch", "--quiet", "--no-tags", "--", remote, f"+refs/heads/{branch}:{ref}")
        except GitError as error:
            problem = f"{branch} could not be fetched from {remote}: {line(error.stderr, 500)}"
        else:
            return await checkout.git("rev-parse", "--verify", ref)
    elif await checkout.resolve(head):  # A linked worktree has the branches of its repository too.
        if tip := await checkout.tip(branch):
            return tip
        problem = f"There is no branch {branch} here. To make it again: git branch {branch} {head}"
    elif checkout.is_folder_of(location):
        problem = (
            f"Its last commit, {head}, is not here, and could not be fetched from origin. Run `git fetch`."
        )
    else:
        where = location.url or location.path or "another repository"
        problem = (
            f"The work is in {where}, which is neither this checkout nor a remote of it. Merge it there."
        )
    if await checkout.has_merged(head):
        return head
    raise OutpostError("workspace", problem)


async def _squashed(checkout: Checkout, head: str, tip: str) -> str:
    """The first commit's subject, and under it those of the others."""
    options = ("--reverse", "--no-merges", "--no-commit-header", "--format=%s")
    listed = (await checkout.git("rev-list", *options, f"{head}..{tip}")).split("\n")
    first, *rest = [subject for subject in listed if subject and subject != changes.SUBJECT] or ["Squash"]
    body = "".join(f"* {subject}\n" for subject in rest)
    return f"{first}\n\n" + (f"{body}\n" if body else "") + f"{SQUASHED}: {tip}\n"
