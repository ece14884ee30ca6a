"""The workflow of one pull request: dispatch, open it, and tend it until it is merged or closed."""

import asyncio
from collections.abc import Awaitable

from temporalio import exceptions, workflow
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain import pull_request_notices
from outpost_temporal.domain.calls.forge import Names, Post
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.following import Following
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.pull_request import PullRequestRequest, PullRequestResult, PullRequestStatus
from outpost_temporal.domain.recorded import RECORDED
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import digest
from outpost_temporal.workflows.arguments import argument, undecoded
from outpost_temporal.workflows.pull_request.context import Context
from outpost_temporal.workflows.pull_request.opening import open_pull_request, report_failure_on_issue
from outpost_temporal.workflows.pull_request.signals import Signals
from outpost_temporal.workflows.pull_request.tending import note_the_end, report, tend


@workflow.defn(name=wire.PULL_REQUEST_TYPE, sandboxed=False)
class OutpostPullRequest(Signals):
    @workflow.init
    @undecoded
    def __init__(self, *arguments: RawValue) -> None:
        info = workflow.info()
        writer = digest(info.workflow_id, info.original_execution_run_id)
        self._context = Context(Following(writer=writer, dispatch_id=f"{info.workflow_id}-work"))
        self._brief: str | None = None
        self._error: OutpostError | None = None
        self._result: PullRequestResult | None = None
        try:
            self._begin_from(argument(arguments, "request"))
        except OutpostError as error:
            self._error = error

    def _begin_from(self, data: object) -> None:
        context, state = self._context, self._context.state
        if workflow.info().continued_run_id and isinstance(data, dict) and "carried" in data:
            context.state = Following.model_validate(data["carried"], context=RECORDED)
            context.phase = "reporting"
            return
        request = parse(PullRequestRequest, data, "request")
        self._brief, state.options, state.pull_request = request.brief, request.options, request.pull_request
        state.names = Names(agent=request.agent, repository=request.repository)
        state.dispatch_id = request.pull_request.dispatch or state.dispatch_id
        if state.dispatch_id == workflow.info().workflow_id:
            raise OutpostError(
                "configuration", "pull_request.dispatch is this workflow's own id. Give another."
            )
        if request.brief is None:
            context.phase = "reporting"

    @workflow.run
    @undecoded
    async def run(self, *arguments: RawValue) -> RawValue:
        context, state, id = self._context, self._context.state, workflow.info().workflow_id
        try:
            if self._error:
                raise self._error
            if state.opened is None:
                await open_pull_request(context, self._brief)
            seen = await tend(context)
        except OutpostError as error:
            self._error = error
            await self._end(report_failure_on_issue(context, error.message))
            await context.notify(pull_request_notices.failed(id, error.message), "ended")
            raise wire.to_failure(error) from None
        except asyncio.CancelledError:
            await self._end(self._report_cancel())
            await context.notify(pull_request_notices.cancelled(id), "ended")
            raise exceptions.CancelledError("The pull request is no longer followed.") from None
        note_the_end(context, seen)
        await self._end(report(context))
        assert state.opened is not None and state.last is not None and seen.state != "open"
        self._result = PullRequestResult(
            state=seen.state,
            number=state.opened.number,
            url=state.opened.url,
            branch=state.branch or "",
            dispatch=state.dispatch_id,
            rounds=state.rounds,
            usage=state.usage,
            last=state.last,
            steering=state.inbox.log,
            warnings=state.warnings,
        )
        await context.notify(pull_request_notices.ended(id, self._result), "ended")
        return wire.whole(self._result)

    async def _report_cancel(self) -> None:
        state = self._context.state
        if state.opened is None:
            return await report_failure_on_issue(self._context, "The workflow was cancelled.")
        text = "The agent no longer follows this pull request."
        state.outbox.append(Post(number=state.number, subject="cancelled", text=text))
        return await report(self._context)

    async def _end(self, last_words: Awaitable[None]) -> None:
        """Each step has a time limit, and one that fails is only a warning."""
        context, state = self._context, self._context.state
        context.ending, context.fault = True, None
        context.enter("reporting")
        try:
            await last_words
        except OutpostError as error:
            state.warn(f"The last comments were not written. {error.message}")
        if state.last:
            await context.hold_conversation(held=False)
        await context.finish_updates()
        if late := [state.inbox.log[steer.number].id for steer in state.inbox.pending]:
            state.warn(f"The workflow ended with steers undelivered: {', '.join(late)}.")
        state.inbox.close()
        context.enter("done")

    @workflow.query
    def status(self) -> RawValue:
        context, state = self._context, self._context.state
        status = PullRequestStatus(
            phase="done" if self._error else context.phase,
            number=state.opened and state.opened.number,
            url=state.opened and state.opened.url,
            branch=state.branch,
            dispatch=state.dispatch_id,
            rounds=state.rounds,
            usage=state.usage,
            budget=state.budget,
            limit=state.limit if state.opened else None,
            waiting_for=context.waits.current or context.fault,
            steering=state.inbox.log,
            refusals=state.refusals,
            warnings=state.warnings,
            result=self._result,
            error=self._error and Failure.of(self._error),
        )
        return wire.whole(status)
