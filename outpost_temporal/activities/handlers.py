"""The table of activities: which function handles each `Call`, and on which task queue."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog
from temporalio import activity

from outpost_temporal.activities import pull_requests
from outpost_temporal.activities.coordination import coordinate, find_ended
from outpost_temporal.activities.edge import Activity, Input, serve
from outpost_temporal.activities.locating import last_seen
from outpost_temporal.activities.notifying import Poster
from outpost_temporal.activities.peers import leave_unknown_names_to_peers
from outpost_temporal.activities.progress import report_progress
from outpost_temporal.activities.sweep import sweep
from outpost_temporal.activities.visibility import is_searchable
from outpost_temporal.agents.catalog import Catalog, UnknownEntry
from outpost_temporal.agents.evaluation import evaluate
from outpost_temporal.domain import calls, events
from outpost_temporal.domain.calls import Address, Done, forge
from outpost_temporal.domain.calls.notifying import Deliver
from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.plan import GuardedPlan, Plan
from outpost_temporal.domain.request import Request
from outpost_temporal.domain.values import Value
from outpost_temporal.engines.cli_agent import probe, turn
from outpost_temporal.engines.loop import compaction, step, tool_call
from outpost_temporal.engines.selection import engine_of
from outpost_temporal.host import answers, commands, fallback, instructions, lifecycle, rounds
from outpost_temporal.host.briefs import read_brief
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.forgetting import forget
from outpost_temporal.host.host import Host
from outpost_temporal.host.planning import make_plan
from outpost_temporal.host.records import Records
from outpost_temporal.host.reviewing import read_patch
from outpost_temporal.store.prune import ancestry
from outpost_temporal.store.shared_journal import journal_of

_BEHIND_BYTES = 64 * 1024
"""A reader that is further from a journal's end is catching up, and need not pause."""
_log = structlog.get_logger()


class Handlers:
    host: Host
    """Set once the worker has reached its server, and before it polls."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def for_any_worker(self) -> list[Activity]:
        """The activities of the shared task queue."""
        catalog, poster = self._catalog, Poster(self._catalog)
        return [
            *self._for_either_queue(),
            *serve(catalog, calls.Locate, self._locate),
            *serve(catalog, calls.FindRepository, self._find_repository),
            *serve(catalog, calls.Evaluate, self._evaluate),
            *serve(catalog, Deliver, lambda call, _: poster.deliver(call)),
            *self._with_host(forge.PreparePull, pull_requests.prepare),
            *self._with_host(forge.ReadRound, pull_requests.read_round),
            *self._with_host(forge.OpenPull, pull_requests.open_pull),
            *self._with_host(forge.LookAtPull, pull_requests.look),
            *self._with_host(forge.DescribePull, pull_requests.describe),
            *self._with_host(forge.Say, pull_requests.say),
            *serve(
                catalog,
                calls.Coordinate,
                lambda call, _: coordinate(activity.client(), self.host.settings, call),
            ),
            *serve(catalog, calls.FindEnded, lambda call, _: find_ended(activity.client(), call)),
        ]

    def for_this_host(self) -> list[Activity]:
        """The activities of the host's own task queue."""
        catalog = self._catalog
        return [
            *self._for_either_queue(),
            *serve(catalog, calls.Ping, self._ping),
            *serve(catalog, calls.ReadPatch, lambda call, address: read_patch(self.host, address.name, call)),
            *serve(catalog, calls.Sweep, self._sweep),
            *self._with_phases(calls.Note, self._note),
            *serve(catalog, calls.Open, self._open),
            *self._on_dispatch(calls.AskModel, step.ask_model),
            *self._on_dispatch(calls.Compact, compaction.compact),
            *self._on_dispatch(calls.RunTool, tool_call.run_tool),
            *self._on_dispatch(calls.ProbeUsage, probe.probe_usage),
            *self._with_phases(calls.RunTurn, self._run_turn),
            *self._with_phases(calls.Tell, self._tell),
            *self._with_phases(calls.Assess, self._assess),
            *self._with_phases(calls.Stop, self._stop),
            *self._with_phases(calls.Save, self._save),
            *self._on_dispatch(calls.RunCheck, commands.run_check),
            *self._on_dispatch(calls.Reopen, rounds.reopen),
            *self._on_dispatch(calls.EvaluateFallback, self._evaluate_fallback),
            *self._on_dispatch(calls.HandOver, self._hand_over),
            *self._with_phases(calls.Close, self._close),
        ]

    def for_the_backlog(self) -> list[Activity]:
        return serve(self._catalog, calls.Place, self._place_in_turn)

    def _for_either_queue(self) -> list[Activity]:
        return [
            *serve(self._catalog, calls.MakePlan, self._plan),
            *serve(self._catalog, calls.Place, self._place),
            *serve(self._catalog, calls.Forget, self._forget),
            *self._with_host(forge.Hold, pull_requests.hold),
            *serve(self._catalog, calls.ReadJournal, self._read_journal),
            *serve(self._catalog, calls.ReadBrief, lambda _, at: read_brief(self.host.store, at.name)),
        ]

    def _with_host(
        self, kind: type[Input], work: Callable[[Host, Input], Awaitable[Value]]
    ) -> list[Activity]:
        return serve(self._catalog, kind, lambda call, _: work(self.host, call))

    def _on_dispatch(
        self, kind: type[Input], work: Callable[[LocalDispatch, Input], Awaitable[Value]]
    ) -> list[Activity]:
        return self._with_phases(kind, lambda call, address: work(self.host.require(address), call))

    def _with_phases(
        self, kind: type[Input], work: Callable[[Input, Address], Awaitable[Value]]
    ) -> list[Activity]:
        """An activity that first journals the changes of phase which its address brings."""

        async def handle(call: Input, address: Address) -> Value:
            if address.phases:
                changes = [events.PhaseChanged(phase=phase) for phase in address.phases]
                await self.host.journal(address).append("phase", changes, address.first_phase)
            return await work(call, address)

        return serve(self._catalog, kind, handle)

    async def _plan(self, call: calls.MakePlan, address: Address) -> Plan | GuardedPlan:
        # A terminated dispatch's work must be on its branch before another starts from there.
        earlier = call.options.continuation
        for dispatch_id in {call.dispatch_id, earlier.dispatch if earlier else call.dispatch_id}:
            await sweep(activity.client(), self.host, only=dispatch_id)
        searchable = await is_searchable(activity.client())
        async with leave_unknown_names_to_peers():
            plan = await make_plan(self.host, call, address.name, searchable=searchable)
        return GuardedPlan(guarded=plan) if plan.guards else plan

    async def _evaluate(self, call: calls.Evaluate, _: Address) -> calls.Evaluated:
        async with leave_unknown_names_to_peers():
            _name, agent = self._catalog.agent(call.agent)
        return await evaluate(agent, call.request, self._catalog.masker())

    async def _evaluate_fallback(
        self, dispatch: LocalDispatch, call: calls.EvaluateFallback
    ) -> calls.Evaluated:
        manifest, records = dispatch.manifest, dispatch.records
        named = {"agent": self._catalog.known_as(call.agent), "repository": manifest.plan.repository}
        # All that the handoff will hold. It is not validated again, since it may be over the limit for one brief.
        chain = await ancestry(records.store, dispatch.name)
        brief = "\n\n".join([await records.earlier_prompt(f"{each}/brief") for each in chain])
        request = Request(**dict(manifest.options) | named, brief="…").model_copy(update={"brief": brief})
        return await evaluate(dispatch.config.complete(call.agent), request, dispatch.mask)

    async def _hand_over(self, dispatch: LocalDispatch, call: calls.HandOver) -> calls.HandedOver:
        _log.info("handing over", agent=call.plan.agent, cause=call.failure.code)
        return await fallback.hand_over(dispatch, engine_of(dispatch), call)

    async def _assess(self, call: calls.Assess, address: Address) -> calls.Assessed:
        dispatch = self.host.require(address)
        return await answers.assess(dispatch.records, dispatch.manifest.options, call)

    async def _locate(self, call: calls.Locate, _: Address) -> calls.Located:
        latest = await last_seen(activity.client(), call.dispatch_id)
        if latest and not self.host.store.shared:
            return calls.Located(host=latest.host)
        return calls.Located(unswept=latest.host if latest and latest.cut_short else None)

    async def _find_repository(self, call: calls.FindRepository, _: Address) -> calls.Location:
        _name, repository = self._catalog.repository(call.name)
        return calls.Location(path=repository.path and repository.path.resolve(), url=repository.url)

    async def _place(self, call: calls.Place, address: Address) -> calls.Placed:
        self._require_entries(call)
        if call.reserve and not await self.host.capacity.reserve(address):
            raise Retry("This host is at its capacity.", 1, routine=True)
        return calls.Placed(host=self.host.queue)

    async def _place_in_turn(self, call: calls.Place, address: Address) -> calls.Placed:
        """If the place was taken while the poll was open, it waits here. A retry would send it to the back."""
        self._require_entries(call)
        while not await self.host.capacity.reserve(address):
            await self.host.capacity.room_for_backlog()
        return calls.Placed(host=self.host.queue)

    def _require_entries(self, call: calls.Place) -> None:
        try:
            self._catalog.agent(call.agent)
            if call.repository:
                self._catalog.repository(call.repository)
        except UnknownEntry as error:
            raise Retry(f"This host cannot take the dispatch. {error}") from None

    async def _end_journal(self, address: Address) -> None:
        journal = self.host.journal(address)
        await journal.append("close", [events.Closed()])
        await journal.finish()

    async def _ping(self, call: calls.Ping, _: Address) -> Done:
        return Done()

    async def _sweep(self, call: calls.Sweep, _: Address) -> Done:
        await sweep(activity.client(), self.host, only=call.dispatch_id)
        return Done()

    async def _forget(self, call: calls.Forget, _: Address) -> calls.Traces:
        await sweep(activity.client(), self.host, only=call.dispatch_id)
        return await forget(self.host, call)

    async def _note(self, call: calls.Note, address: Address) -> Done:
        journal, mask = self.host.journal(address), self._catalog.masker()
        decisions = [
            events.Decided.model_validate(mask.data(entry.model_dump(mode="json"))) for entry in call.audit
        ]
        for decision, entry in zip(decisions, call.audit, strict=True):
            _log.info(
                "decided",
                policy=entry.policy,
                decision=entry.decision,
                by=decision.by,
                reason=decision.reason,
            )
        if call.answers:
            await instructions.keep_answers(Records(self.host.store, address, mask), call.answers)
        await journal.append("audit", decisions, call.first)
        if call.last:
            await self._end_journal(address)
            self.host.observers.follow(address.name, call.dispatch_id)
        await journal.flush()
        return Done()

    async def _open(self, call: calls.Open, address: Address) -> calls.Opened:
        _log.info("opening", agent=call.plan.agent, repository=call.plan.repository)
        async with leave_unknown_names_to_peers():
            with lifecycle.retry_during_takeover(call):
                dispatch = await lifecycle.admit(self.host, address, call)
        return await lifecycle.open_workspace(dispatch, call) if dispatch else calls.Opened(full=True)

    async def _run_turn(self, call: calls.RunTurn, address: Address) -> calls.TurnEnded:
        dispatch = self.host.require(address)
        reporting = asyncio.create_task(report_progress(activity.client(), dispatch))
        try:
            return await turn.run_turn(dispatch, call)
        finally:
            reporting.cancel()

    async def _tell(self, call: calls.Tell, address: Address) -> Done:
        dispatch = self.host.require(address)
        dispatch.processes.folders.changed(await dispatch.mailbox.post(call))
        await dispatch.processes.sync()
        await instructions.keep_steers(dispatch.records, call.steers)  # Second, so the store delays no steer.
        return Done()

    async def _stop(self, call: calls.Stop, address: Address) -> calls.TurnEnded:
        dispatch = self.host.find(address.site)
        return (
            await lifecycle.stop(dispatch, engine_of(dispatch), call.key) if dispatch else calls.TurnEnded()
        )

    async def _save(self, call: calls.Save, address: Address) -> calls.Saved:
        saved = await rounds.save_round(self.host, address, call)
        _log.info("saved", branch=saved.branch, commits=len(saved.commits))
        return saved

    async def _close(self, call: calls.Close, address: Address) -> Done:
        if dispatch := self.host.find(address.site):
            await lifecycle.close(self.host, dispatch)
        else:
            await self._end_journal(address)
        return Done()

    async def _read_journal(self, call: calls.ReadJournal, address: Address) -> calls.Page:
        kinds = events.KINDS if call.any_kind else events.KINDS_IN_0_1
        journal, host = journal_of(self.host.store, address.name), self.host
        page = await journal.read(call.after, max(call.wait_s, call.patience_s), kinds)
        if not call.patience_s:
            return page
        pause_s = 0 if await journal.refresh() > page.cursor + _BEHIND_BYTES else host.settings.watch_every_s
        return page.model_copy(update={"pause_s": pause_s, "file": journal.file_on(host.queue)})
