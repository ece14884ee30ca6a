"""Workers of the real release 0.1.0 ("old") and of this checkout ("new"), in turn and side by side.

Which worker did what is read from the identities in each dispatch's history.
"""

import asyncio
import itertools
import re
import shutil
import signal
from collections import Counter

import pytest
from temporalio.api.enums.v1 import TaskQueueType, WorkflowTaskFailedCause
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import WorkflowExecutionStatus

from outpost_temporal import Budget, Pool
from outpost_temporal.testing import Reply
from tests.rig import release
from tests.rig.clis import CLAUDE, KEY
from tests.rig.rig import DONE, Rig, shell
from tests.rig.waiting import status_when, until

pytestmark = pytest.mark.needs("release")

GOING_ON = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
CANNOT_REPLAY = (
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
)

with_claude = pytest.mark.needs("agents")
each_engine = pytest.mark.parametrize("agent", ["loop", pytest.param("claude", marks=with_claude)])


class Fleet:
    """Starts workers of either version on one config, and tells from a history which of them did what."""

    def __init__(self, rig, *agents, **config):
        self._rig, self._versions, self._checks = rig, {}, rig.folder / "checks"
        (rig.folder / "home").mkdir()
        self._config = {
            "environment": {"HOME": str(rig.folder / "home"), "DUMMY_KEY": KEY},
            "agents": {name: self._table(name) for name in agents},
            "repositories": {"shop": {"path": rig.repo.path, "check": f"echo >> {self._checks}"}},
            **config,
        }

    def _table(self, name):
        match name:
            case "claude":
                return CLAUDE.table(self._rig)
            case "guarded":
                rules = [{"effect": "ask", "commands": ["touch *"]}]
                return self._rig.table(requires_approval=True, permissions={"rules": rules})
            case "single":
                return self._rig.table(max_concurrent=1)
        return self._rig.table()

    def start(self, version, *, gateway=True, **config):
        spawn = {"old": release.spawn, "new": Rig.spawn}[version]
        config = self._config | config
        if version == "new" and "claude" in config["agents"]:
            config["agents"] = config["agents"] | {
                "claude": config["agents"]["claude"] | {"gateway": gateway}
            }
        worker = spawn(self._rig, name=version, **config)
        self._versions[worker.process.pid] = version
        return worker

    @property
    def checks(self):
        """How often the repository's check has run."""
        return self._checks.read_text().count("\n")

    def _version(self, identity):
        return self._versions[int(identity.partition("@")[0])]

    async def polling(self):
        request = DescribeTaskQueueRequest(
            namespace=self._rig.client.namespace,
            task_queue=TaskQueue(name=self._rig.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        queue = await self._rig.client.workflow_service.describe_task_queue(request)
        return {self._version(poller.identity) for poller in queue.pollers}

    async def _completed(self, run, task):
        """For each run of the workflow, the version that completed each task of this kind."""
        field = f"{task}_task_completed_event_attributes"
        return [
            [self._version(getattr(each, field).identity) for each in history.events if each.HasField(field)]
            for history in await self._rig.histories(run)
        ]

    async def shifts(self, run, task):
        """The versions that completed its "workflow" or "activity" tasks, with one entry for each spell."""
        versions = itertools.chain(*await self._completed(run, task))
        return [version for version, _ in itertools.groupby(versions)]

    async def carried(self, run):
        """Each pair of a version that continued as new, and a version that went on from the state it wrote."""
        runs = await self._completed(run, "workflow")
        return {(before[-1], reader) for before, after in itertools.pairwise(runs) for reader in after}


class Jobs:
    """Scripts the model for several conversations at once, and counts what each of them runs."""

    def __init__(self, rig):
        self._rig, self._scripts, self._log = rig, {}, rig.folder / "commands"
        self._commands = []
        rig.model.script = lambda seen: self._scripts[self._name(seen)][self._step(seen)]

    @staticmethod
    def _name(seen):
        return re.search(r"Do the job <(.+?)>", " ".join(seen.prompts))[1]

    @staticmethod
    def _step(seen):
        """Claude Code makes up one reply of its own when it resumes a turn that was cut short."""
        return seen.step - seen.timeline.count(("assistant", "No response requested."))

    def add(self, name, agent, *steps):
        """Add steps to a conversation. A step is a reply, or a command, which also leaves a file behind."""
        script = self._scripts.setdefault(name, [])
        for step in steps:
            if isinstance(step, str):
                mark = f"{name}-{len(script)}"
                self._commands.append(mark)
                call = CLAUDE.shell if agent == "claude" else shell
                script.append(call(f"echo {mark} | tee -a {self._log} > {mark}.ran; {step}"))
            else:
                script.append(step)

    async def start(self, name, agent, *steps, **options):
        self.add(name, agent, *steps)
        return await self._rig.start(brief=f"Do the job <{name}>.", agent=agent, **options)

    async def go_on(self, name, agent, run, *steps):
        self.add(name, agent, *steps)
        return await self._rig.start(brief="Go on.", continuation=run.id)

    def heard(self, name, text):
        """How often the conversation's latest request holds the text."""
        *_, last = (seen for seen in self._rig.model.requests if self._name(seen) == name)
        return sum(said.count(text) for _, said in last.timeline)

    def assert_landed(self, name, result):
        expected = {f"{mark}.ran" for mark in self._commands if mark.rpartition("-")[0] == name}
        assert (result.outcome, result.check.exit_code) == ("succeeded", 0)
        assert set(self._rig.repo.files(result.branch)) - set(self._rig.repo.files("main")) == expected

    def assert_each_ran_once(self):
        """Every scripted command ran once, and every scripted reply was asked for once."""
        assert Counter(self._log.read_text().split()) == Counter(self._commands)
        asked = Counter((self._name(seen), self._step(seen)) for seen in self._rig.model.requests)
        steps = [(name, step) for name, script in self._scripts.items() for step in range(len(script))]
        assert (asked, self._rig.model.refused) == (Counter(steps), [])


async def reaches(run, latch):
    """Wait for the dispatch to start the latch's command. If it cannot get there, fail at once and say why."""

    async def started_or_ended():
        for event in (await run.handle.fetch_history()).events:
            failed = event.workflow_task_failed_event_attributes
            assert failed.cause not in CANNOT_REPLAY, failed.failure.message
        return latch.starts or (await run.handle.describe()).status not in GOING_ON

    await until(started_or_ended)
    assert latch.starts, await run.result()


async def approve_touch(run):
    """Approve the call that the guarded agent asks about."""

    async def asked():
        return [each for each in (await status_when(run)).pending_approvals if each.tool]

    (approval,) = await until(asked)
    await run.approve(approval.id, by="ops")


async def assert_pool_has_spent(rig, name, tokens):
    """A pool refuses a dispatch with its total, which shows any spend that was lost or counted twice."""
    error = await rig.fail(agent="loop", budget=Budget(pool=Pool(name=name, input=1)))
    assert error.code == "budget" and f"{tokens:,} of 1" in error.message


@each_engine
@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)], ids=lambda how: how.name
)
async def test_a_dispatch_begun_on_the_old_worker_ends_and_is_continued_on_the_new(rig, agent, how):
    fleet, jobs, first, second = Fleet(rig, agent), Jobs(rig), rig.latch(), rig.latch()
    old = fleet.start("old")
    run = await jobs.start("job", agent, "true", first.command, second.command, DONE)
    await reaches(run, first)
    await run.steer("Sent to the old.")
    await status_when(run, phase="running")

    await old.stop(how)
    await run.steer("Sent to nobody.")
    fleet.start("new")
    first.open()
    await reaches(run, second)
    if agent == "claude":
        await until(lambda: list(rig.state.glob("work/*/*/control/*.steer-1*")))
    second.open()
    result = await run.result()

    jobs.assert_landed("job", result)
    assert await fleet.shifts(run, "workflow") == await fleet.shifts(run, "activity") == ["old", "new"]
    assert (jobs.heard("job", "Sent to the old."), jobs.heard("job", "Sent to nobody.")) == (1, 1)
    assert (result.turns, result.usage.input, result.usage.complete) == (1, 400, True)
    kinds = [event.kind async for event in run.events()]
    assert (kinds.count("tool"), kinds.count("tool-result"), kinds[-1]) == (3, 3, "closed")
    await rig.assert_nothing_left(run)

    continued = await (await jobs.go_on("job", agent, run, "true", DONE)).result()
    jobs.assert_landed("job", continued)
    assert (continued.conversation, fleet.checks) == (result.conversation, 2)
    jobs.assert_each_ran_once()


@each_engine
@pytest.mark.parametrize(
    "how", [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)], ids=lambda how: how.name
)
async def test_a_dispatch_goes_back_to_the_old_worker_after_the_new_one_continued_it_as_new(rig, agent, how):
    fleet, jobs = Fleet(rig, agent, max_history_events=20), Jobs(rig)
    first, second, third = rig.latch(), rig.latch(), rig.latch()
    worker = fleet.start("old")
    steps = [first.command, "true", second.command, third.command, Reply('{"fixed": true}')]
    budget = Budget(input=5000, pool=Pool(name="team", input=9000))
    options = {"budget": budget, "idempotency_key": "once", "response": {"type": "object"}}
    run = await jobs.start("job", agent, *steps, **options)
    await reaches(run, first)
    await run.steer("Sent to the old.", id="first")
    await status_when(run, phase="running")

    await worker.stop(how)
    worker = fleet.start("new")
    first.open()
    await reaches(run, second)
    await run.steer("Sent to the new.")
    await run.set_budget(budget.model_copy(update={"input": 4000}))

    async def new_has_continued():
        await run.steer(
            "Sent to the old.", id="first"
        )  # A repeat is dropped, and only lengthens the history.
        await status_when(run, phase="running")
        return ("new", "new") in await fleet.carried(run) and "new" in await fleet.shifts(run, "activity")

    await until(new_has_continued)
    await worker.stop(how)
    fleet.start("old")
    second.open()
    await reaches(run, third)
    if agent == "claude":
        await until(lambda: list(rig.state.glob("work/*/*/control/*.steer-1*")))
    third.open()
    result = await run.result()

    jobs.assert_landed("job", result)
    assert await fleet.shifts(run, "workflow") == await fleet.shifts(run, "activity") == ["old", "new", "old"]
    assert ("new", "old") in await fleet.carried(run)
    assert (jobs.heard("job", "Sent to the old."), jobs.heard("job", "Sent to the new.")) == (1, 1)
    assert (result.value, result.usage.input, result.usage.complete) == ({"fixed": True}, 500, True)
    assert ((await run.status()).budget.input, len(result.steering)) == (4000, 2)
    assert await (await jobs.start("job", agent, **options)).result() == result
    assert fleet.checks == 1
    jobs.assert_each_ran_once()
    await rig.assert_nothing_left(run)


async def test_the_new_worker_takes_over_the_old_ones_waits_keys_and_pools(rig):
    fleet, jobs, latch = Fleet(rig, "loop", "guarded", "single"), Jobs(rig), rig.latch()
    old, pool = fleet.start("old"), Pool(name="team", input=9000)
    keyed = {"idempotency_key": "once", "budget": Budget(pool=pool)}
    ended = await jobs.start("ended", "loop", "true", DONE, **keyed)
    pausing = Budget(input=100, on_exhausted="pause", pool=pool)
    runs = {
        "unapproved": await jobs.start("unapproved", "guarded", DONE),
        "asking": await jobs.start("asking", "guarded", "touch .env", DONE),
        "paused": await jobs.start("paused", "loop", "true", DONE, budget=pausing),
        "holding": await jobs.start("holding", "single", latch.command, DONE),
    }
    await latch.reached()
    runs["queued"] = await jobs.start("queued", "single", "true", DONE)
    await runs["asking"].approve()
    await status_when(runs["asking"], phase="awaiting_approval", step=1)
    await status_when(runs["unapproved"], phase="awaiting_approval")
    await status_when(runs["paused"], phase="awaiting_budget")
    await status_when(runs["queued"], phase="rate_limited")
    earlier = await ended.result()

    await old.stop(signal.SIGTERM)
    fleet.start("new")
    await runs["unapproved"].approve()
    await runs["paused"].set_budget(Budget(input=200, pool=pool))
    await approve_touch(runs["asking"])
    latch.open()

    for name, run in runs.items():
        result = await run.result()
        assert (result.text, await fleet.shifts(run, "workflow")) == ("Done.", ["old", "new"]), name
    assert await (await jobs.start("ended", "loop", **keyed)).result() == earlier
    await assert_pool_has_spent(rig, "team", 400)
    jobs.assert_landed("ended", await (await jobs.go_on("ended", "loop", ended, "true", DONE)).result())
    jobs.assert_each_ran_once()


@pytest.mark.parametrize(
    "hosts", ["one host", "two hosts", pytest.param("two hosts and a store", marks=pytest.mark.slow)]
)
@with_claude
async def test_with_both_workers_polling_every_dispatch_ends_well_and_nothing_runs_twice(rig, hosts):
    store = (rig.folder / "shared").as_uri() if "store" in hosts else None
    fleet = Fleet(
        rig, "loop", "guarded", "claude", max_history_events=20, heartbeat_timeout_s=30, store=store
    )
    for version in (
        "old",
        "new",
    ):  # With the gateway, the old worker could not take the new one's CLI dispatches.
        if hosts == "one host":
            fleet.start(version, gateway=False)
        else:
            # Eight dispatches are held at once, so each host must take some.
            fleet.start(version, gateway=False, state_dir=rig.folder / version, capacity=5)

    async def both_poll():
        return await fleet.polling() == {"old", "new"}

    await until(both_poll)
    jobs, latch, pooled = Jobs(rig), rig.latch(), Budget(pool=Pool(name="team", input=9000))
    requests = {
        "plain": ("loop", {}),
        "pooled": ("loop", {"budget": pooled}),
        "pooled-too": ("loop", {"budget": pooled}),
        "keyed": ("loop", {"idempotency_key": "once"}),
        "paused": ("loop", {"budget": Budget(input=200, on_exhausted="pause")}),
        "guarded": ("guarded", {}),
        "claude": ("claude", {}),
        "claude-pooled": ("claude", {"budget": pooled}),
    }
    runs = {
        name: await jobs.start(name, agent, latch.command, "touch .env", DONE, **options)
        for name, (agent, options) in requests.items()
    }
    await runs["guarded"].approve()
    await latch.reached(len(runs))
    repeats = [await jobs.start("keyed", "loop", idempotency_key="once") for _ in range(3)]
    for name, run in runs.items():
        await run.steer(f"Steer for {name}.")
    await until(lambda: len(list(rig.folder.glob("*/work/*/*/control/*.steer-0*"))) >= 2)
    latch.open()
    await approve_touch(runs["guarded"])
    await status_when(runs["paused"], phase="awaiting_budget")
    await runs["paused"].set_budget(Budget(input=300))
    results = {name: await run.result() for name, run in runs.items()}

    for name, result in results.items():
        jobs.assert_landed(name, result)
        steered = jobs.heard(name, f"Steer for {name}.")
        assert (steered, result.usage.input, result.usage.complete) == (1, 300, True), name
    as_the_old_worker_repeats_it = results["keyed"].model_copy(update={"agents": (), "files": ()})
    for run in repeats:
        assert await run.result() in (results["keyed"], as_the_old_worker_repeats_it)
    await assert_pool_has_spent(rig, "team", 900)

    again = {
        name: await jobs.go_on(name, requests[name][0], runs[name], "true", DONE)
        for name in ("plain", "keyed", "paused", "claude")
    }
    for name, run in again.items():
        result = await run.result()
        jobs.assert_landed(name, result)
        assert result.conversation == results[name].conversation
    jobs.assert_each_ran_once()
    assert (fleet.checks, list(rig.folder.glob("*/work/*/[!.]*"))) == (len(runs) + len(again), [])

    # The server gives each of some fifty runs to either worker, so state has crossed in both directions.
    everything = [*runs.values(), *again.values()]
    carried = set().union(*await asyncio.gather(*map(fleet.carried, everything)))
    worked = set().union(*[await fleet.shifts(run, "activity") for run in everything])
    assert {("old", "new"), ("new", "old")} <= carried and worked == {"old", "new"}
    assert len({(await run.status()).host for run in runs.values()}) == (1 if hosts == "one host" else 2)


@pytest.mark.parametrize("agent", ["loop", pytest.param("claude", marks=[with_claude, pytest.mark.slow])])
async def test_a_new_host_restores_a_dispatch_from_the_checkpoints_of_an_old_host_that_is_lost(rig, agent):
    store, jobs, latch = rig.folder / "shared", Jobs(rig), rig.latch()
    fleet = Fleet(rig, agent, store=store.as_uri(), host_timeout_s=1, checkpoint_s=0.5)
    old = fleet.start("old", state_dir=rig.folder / "old")
    run = await jobs.start("job", agent, "true", latch.command, "true", DONE)
    await latch.reached()
    if agent == "claude":
        # A CLI is checkpointed by the clock. The third version of its record was begun after the command was.
        versions = set()
        record = await until(lambda: next(store.glob("*/*.so-far"), None))
        await until(lambda: versions.add(record.stat().st_mtime_ns) or len(versions) >= 3)

    await old.stop()
    await rig.power_cut(run)
    shutil.rmtree(rig.folder / "old")
    fleet.start("new", state_dir=rig.folder / "new")
    result = await run.result()

    assert {"job-0.ran", "job-2.ran"} <= set(rig.repo.files(result.branch))
    assert (result.text, await fleet.shifts(run, "activity")) == ("Done.", ["old", "new"])
    jobs.assert_each_ran_once()
