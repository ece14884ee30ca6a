"""From a brief, or an ended dispatch, to an open pull request."""

from typing import Any

from outpost_temporal.domain.calls.forge import Names, OpenPull, Post, PreparePull, ReadRound
from outpost_temporal.domain.description import cost_of, fenced, is_good
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import grant
from outpost_temporal.domain.result import Result
from outpost_temporal.domain.text import code_span
from outpost_temporal.workflows.pull_request.context import Context
from outpost_temporal.workflows.pull_request.rounds import record_round, run_round


async def open_pull_request(context: Context, brief: str | None) -> None:
    """Work that is unfinished or red opens as a draft. Raises if there is no work on the branch."""
    state, wanted = context.state, context.state.pull_request
    if wanted.issue:
        text = f"An agent is working on this, as dispatch {code_span(state.dispatch_id)}."
        await context.say(Post(number=wanted.issue, subject=f"started-{wanted.labelling}", text=text))
    result = await (_dispatch(context, brief) if brief else _adopt(context))
    if state.landed is None or (brief and result.outcome == "cancelled"):
        raise _nothing_to_open(result)
    assert state.prepared is not None
    state.answer = state.landed.text
    state.described = state.description()
    subjects = [brief.strip().splitlines()[0]] if brief else [commit.subject for commit in result.commits]
    call = OpenPull(
        names=state.names,
        writer=state.writer,
        branch=state.branch or "",
        base=state.prepared.base,
        began_at=result.base or "",
        head=result.head or "",
        title=wanted.title or next(iter(subjects), state.dispatch_id),
        description=state.described,
        draft=wanted.draft or not is_good(result),
    )
    try:
        state.opened = await context.run(call, "Open the pull request")
    except OutpostError as error:
        message = f"The work is on {state.branch}, but no pull request was opened. {error.message}"
        raise OutpostError(error.code, message, result) from None


async def prepare(context: Context) -> None:
    """Have a worker check the terms. It does so again once the names have changed."""
    state = context.state
    asked = state.names
    call = PreparePull(names=asked, base=state.pull_request.base, starts_from=state.options.branch.base)
    state.prepared = await context.run(call, "Check the forge")
    if state.names == asked:
        state.names = state.prepared.entries


async def report_failure_on_issue(context: Context, message: str) -> None:
    """This also lets the label start another workflow, once it is put on again."""
    state, wanted = context.state, context.state.pull_request
    if wanted.issue:
        answer = ["The agent says:", fenced(state.last.text)] if state.last and state.last.text else []
        again = ["To try again, take the label off and put it on again."] if wanted.labelling else []
        paragraphs = [
            "**No pull request was opened.**",
            fenced(message),
            *answer,
            cost_of(state.usage),
            *again,
        ]
        post = Post(number=wanted.issue, subject=f"stopped-{wanted.labelling}", text="\n\n".join(paragraphs))
        await context.say(post)


async def _dispatch(context: Context, brief: str) -> Result[Any]:
    await _prepare_with_budget(context)
    return await run_round(context, context.state.first_request(brief))


async def _adopt(context: Context) -> Result[Any]:
    """What the dispatch has spent counts, and its budget holds unless the request has another."""
    state = context.state
    context.enter("reporting")
    call = ReadRound(dispatch_id=state.dispatch_id, for_its_work=True)
    ended = await context.run(call, "Read the dispatch's result")
    result, names = ended.result, state.names
    state.names = Names(agent=names.agent or result.agent, repository=names.repository or result.repository)
    state.options = state.options.model_copy(update={"budget": state.options.budget or ended.budget})
    await _prepare_with_budget(context)
    await record_round(context, result)
    state.starved = False  # The request may have brought more.
    return result


async def _prepare_with_budget(context: Context) -> None:
    state = context.state
    await prepare(context)
    assert state.prepared is not None
    state.budget = grant(state.options.budget, state.prepared.ceiling, priced=state.prepared.priced)


def _nothing_to_open(result: Result[Any]) -> OutpostError:
    if result.error:
        return OutpostError(result.error.code, result.error.message, result)
    if result.outcome == "cancelled":
        where = f" Its work is on {result.branch}." if result.branch else ""
        return OutpostError(
            "process", f"The dispatch was cancelled, so no pull request was opened.{where}", result
        )
    return OutpostError("response", "The agent changed nothing, so no pull request was opened.", result)
