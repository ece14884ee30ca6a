"""`rm`."""

from temporalio.api.common.v1 import WorkflowExecution as ExecutionId
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal import wire
from outpost_temporal.cli.checkout import Checkout
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.followed import follower_of
from outpost_temporal.cli.ids import resolve
from outpost_temporal.cli.known import executions, labels, last_on_branch, location_of
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say, show
from outpost_temporal.domain.calls import Address, Forget, Location, Traces
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import line
from outpost_temporal.wire.runs import quoted
from outpost_temporal.workspace.git import GitError


async def remove(given: str, place: PlaceFlags, *, force: bool) -> None:
    async with Session.at(place) as session:
        id = await resolve(session, given)
        if await follower_of(session, id):
            raise OutpostError(
                "conflict",
                f"The pull request of {id} is being followed. Stop that first: {session.hint('cancel', id)}",
            )
        runs = await _runs(session, id)
        hosts = [host for run in runs if (host := await run.memo_value(wire.HOST_MEMO, None))]
        host = next(iter(hosts), None)
        call = Forget(dispatch_id=id, known=tuple({_address(run) for run in runs}), dry_run=True)
        traces = await session.ask(call, host=host)
        if not (runs or traces.found or session.remembered(id)):
            raise session.no_dispatch(id)
        await _require_no_continuation(session, id, traces)

        repository = (await labels(runs[0])).get("repository") if runs else None
        checkout = await _checkout_of(await location_of(session, id, repository))
        branches = await _branches(session, checkout, id, traces) if checkout else {}
        if not force:
            await _require_nothing_lost(session, checkout, id, traces, branches)
        if (host or not runs) and not traces.found:
            say(f"The worker has no records of dispatch {id}, so any branch of it stays.", "yellow")
        if checkout:
            await _delete_branches(checkout, branches)

        traces = await session.ask(call.model_copy(update={"dry_run": False}), host=host)
        await _require_no_continuation(session, id, traces)
        for run in runs:
            await _delete_run(session, run)
        session.forget(id)
    show(f"Removed dispatch {id}.")


async def _runs(session: Session, id: str) -> list[WorkflowExecution]:
    """All that the server has of this id, the latest first. Raises if that one has not ended."""
    if (latest := await session.describe(id)) is None:
        return []
    if await session.is_running(id):
        raise OutpostError(
            "conflict", f"Dispatch {id} is running. Stop it first: {session.hint('cancel', id)}"
        )
    listed = executions(session, f"WorkflowId = {quoted(id)}")
    return [latest, *[run async for run in listed if run.id == id and run.run_id != latest.run_id]]


def _address(run: WorkflowExecution) -> Address:
    return Address.of(run.id, run.raw_info.first_run_id or run.run_id)


async def _require_no_continuation(session: Session, id: str, traces: Traces) -> None:
    if not traces.continued_by:
        return
    ids = {
        _address(run).name: run.id async for run in executions(session, "ExecutionStatus != 'ContinuedAsNew'")
    }
    later = ", ".join(ids.get(name, name) for name in traces.continued_by)
    raise OutpostError(
        "conflict", f"Dispatch {id} is continued by {later}, which needs its records. Remove that first."
    )


async def _checkout_of(location: Location) -> Checkout | None:
    """Where the dispatch's local branch would be."""
    current = await Checkout.current()
    if current and current.is_at(location):
        return current
    return await Checkout.at(location.path.resolve()) if location.path and location.path.is_dir() else None


async def _branches(session: Session, checkout: Checkout, id: str, traces: Traces) -> dict[str, str]:
    """The tips of the local branches that are this dispatch's alone."""
    tips = {}
    for branch in traces.own_branches:
        if not (tip := await checkout.tip(branch)):
            continue
        if later := await last_on_branch(session, checkout, id, branch):
            say(f"Branch {branch} stays: dispatch {later.id} has worked on it since.")
        elif traces.head:  # Otherwise the dispatch never made it, and someone else has.
            tips[branch] = tip
    if traces.branch and traces.branch not in traces.own_branches and await checkout.tip(traces.branch):
        say(f"Branch {traces.branch} stays: it was there before the dispatch.")
    return tips


async def _require_nothing_lost(
    session: Session, checkout: Checkout | None, id: str, traces: Traces, branches: dict[str, str]
) -> None:
    if traces.kept_clones:
        raise OutpostError(
            "conflict",
            f"Dispatch {id} has work that is on no branch, in {', '.join(traces.kept_clones)}. "
            "Take what you need, then give --force.",
        )
    work = dict(branches)
    if traces.branch and traces.head:
        work[traces.branch] = traces.head
        if checkout:
            await checkout.fetch_commit(traces.head)
    for branch, commit in work.items():
        if not (checkout and await checkout.has_work(commit, branches.get(branch))):
            where = f"the current branch of {checkout.path}" if checkout else "this checkout"
            raise OutpostError(
                "conflict",
                f"The work on {branch} is not merged into {where}.\n"
                f"Merge it: {session.hint('merge', id)}\nTo remove it all the same, give --force.",
            )


async def _delete_branches(checkout: Checkout, tips: dict[str, str]) -> None:
    for branch, tip in tips.items():
        try:  # Git refuses a branch that any worktree has checked out, or is rebasing.
            await checkout.git("branch", "--delete", "--force", "--", branch)
        except GitError as error:
            raise OutpostError(
                "conflict",
                f"Branch {branch} cannot be removed, so the dispatch stays: {line(error.stderr, 500)}\n"
                "If it is checked out, switch to another first.",
            ) from None
        show(f"Removed branch {branch}, which was at {tip[:12]}.")


async def _delete_run(session: Session, run: WorkflowExecution) -> None:
    execution = ExecutionId(workflow_id=run.id, run_id=run.run_id)
    request = DeleteWorkflowExecutionRequest(namespace=session.client.namespace, workflow_execution=execution)
    try:
        await session.client.workflow_service.delete_workflow_execution(request)
    except RPCError as error:
        if error.status == RPCStatusCode.PERMISSION_DENIED:
            say("Temporal refuses to delete the history, so that stays until its retention ends.", "yellow")
        elif error.status != RPCStatusCode.NOT_FOUND:
            raise
    session.removed.add(run)
