import uuid
from contextlib import AsyncExitStack, suppress

import psutil
from temporalio.client import Client
from temporalio.worker import Worker

from outpost_temporal import Agent, Anthropic, Harness, Outpost, OutpostError, OutpostPlugin, tools
from outpost_temporal.domain.calls import Address
from outpost_temporal.testing import Call, Reply, ScriptedModel
from tests.rig.repo import Repo
from tests.rig.waiting import Latch, processes_of
from tests.rig.worker import WorkerProcess, write_config

MODEL = "claude-sonnet-5-5"
ALL_TOOLS = [tools.files, tools.search, tools.edit, tools.git, tools.shell]
DONE = Reply("Done.")


def calls(*made, **options):
    """A reply that calls tools, each given as (name, input)."""
    return Reply(calls=[Call(name, inputs) for name, inputs in made], **options)


def shell(command, **options):
    return calls(("shell", {"command": command}), **options)


FIX = [
    calls(("read_file", {"path": "calc.py"}), ("search", {"pattern": "add"}), thinking="Look first."),
    calls(("edit_file", {"path": "calc.py", "old_text": "a - b", "new_text": "a + b"})),
    shell("python3 test_calc.py && git commit -qam 'Fix add'"),
    Reply("Fixed."),
]


async def failure_of(run):
    try:
        result = await run.result()
    except OutpostError as error:
        return error
    raise AssertionError(f"the dispatch did not fail: {result}")


class Rig(AsyncExitStack):
    """A task queue and a state folder of one test's own, with a repository and a scripted model."""

    def __init__(self, client, folder, *, keep=True):
        super().__init__()
        self.client = client
        self.address = client.service_client.config.target_host
        self.folder = folder
        self.state = folder / "state"
        self.queue = f"queue-{uuid.uuid4().hex[:8]}"
        self.repo = Repo(folder / "shop")
        self.callback(self._kill_leftovers)
        self.model = self.enter_context(ScriptedModel([DONE], keep=keep))
        self.outpost = Outpost(client, task_queue=self.queue)

    def latch(self):
        return Latch(self.folder / "latches" / uuid.uuid4().hex[:8])

    def agent(self, *, tools=ALL_TOOLS, provider=None, harness={}, **options):  # noqa: B006
        provider = provider or Anthropic(base_url=self.model.url, api_key_env=False)
        options = {"model": MODEL, "requires_approval": False, **options}
        return Agent(Harness(provider, tools=tools, **harness), **options)

    def plugin(self, agent=None, *, repository=None, **settings):
        defaults = {
            "agents": {"coder": agent or self.agent()},
            "repositories": {"shop": repository or self.repo.path},
            "task_queue": self.queue,
            "state_dir": self.state,
        }
        return OutpostPlugin(**defaults | settings)

    async def serve(self, agent=None, *, workflows=(), activities=(), interceptors=(), **settings):
        """Run a worker in this process."""
        client = await Client.connect(self.address, plugins=[self.plugin(agent, **settings)])
        worker = Worker(
            client,
            task_queue=self.queue,
            workflows=workflows,
            activities=activities,
            interceptors=interceptors,
            build_id="test",
        )
        return await self.enter_async_context(worker)

    def table(self, **keys):
        """An agent's table in `outpost.toml`."""
        return {
            "provider": "anthropic",
            "model": MODEL,
            "base_url": self.model.url,
            "api_key_env": False,
            "tools": ["files", "search", "edit", "git", "shell"],
            "requires_approval": False,
        } | keys

    def spawn(self, table=None, *, environment={}, name="outpost", **config):  # noqa: B006
        """Run a worker in a process of its own, from a config file."""
        defaults = {
            "task_queue": self.queue,
            "state_dir": self.state,
            "heartbeat_timeout_s": 3,
            "repositories": {"shop": self.repo.path},
            "agents": {"coder": table or self.table()},
        }
        config = {key: value for key, value in (defaults | config).items() if value is not None}
        worker = WorkerProcess(self.address, write_config(self.folder / f"{name}.toml", config), environment)
        self.push_async_callback(worker.stop)
        return worker

    async def start(self, script=None, brief="Fix the failing test.", **options):
        if script is not None:
            self.model.script = script
        return await self.outpost.start(brief, **options)

    async def run(self, script=None, **options):
        return await (await self.start(script, **options)).result()

    async def fail(self, script=None, **options):
        return await failure_of(await self.start(script, **options))

    @property
    def last(self):
        """The model's latest request."""
        return self.model.requests[-1]

    def clones(self):
        return list(self.state.glob("work/*/*/"))

    async def assert_nothing_left(self, run):
        assert processes_of((await run.status()).journal) == []
        assert self.clones() == []
        assert self.repo.git("for-each-ref", "refs/outpost") == ""

    async def process_tree(self, run):
        """The dispatch's processes, with descendants that have dropped its mark."""
        tree = set(processes_of(Address.of(run.id, run.handle.first_execution_run_id).name))
        for process in list(tree):
            with suppress(psutil.NoSuchProcess):
                tree.update(process.children(recursive=True))
        return tree

    async def power_cut(self, run):
        """End all the dispatch's processes at one instant."""
        tree = await self.process_tree(run)
        for action in (psutil.Process.suspend, psutil.Process.kill):
            for process in tree:
                with suppress(psutil.NoSuchProcess):
                    action(process)

    @staticmethod
    def alive(processes):
        living = []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    living.append(process)
        return living

    @staticmethod
    async def has_retrying_activity(run):
        pending = (await run.handle.describe()).raw_description.pending_activities
        return any(activity.attempt > 1 for activity in pending)

    async def histories(self, run):
        """Those of all the dispatch's runs, in order."""
        histories, run_id = [], run.handle.first_execution_run_id
        while run_id:
            histories.append(await self.client.get_workflow_handle(run.id, run_id=run_id).fetch_history())
            run_id = (
                histories[-1]
                .events[-1]
                .workflow_execution_continued_as_new_event_attributes.new_execution_run_id
            )
        return histories

    async def summaries(self, run):
        """What the UI's timeline shows of each activity."""
        events = [event for history in await self.histories(run) for event in history.events]
        scheduled = [event for event in events if event.HasField("activity_task_scheduled_event_attributes")]
        return await self.client.data_converter.decode([event.user_metadata.summary for event in scheduled])

    async def last_activity_span(self, run, summary):
        """When the last activity with this summary was scheduled and completed, by the server's clock."""
        events = (await self.histories(run))[-1].events
        began = [event for event in events if summary.encode() in event.user_metadata.summary.data][-1]
        (ended,) = (
            e
            for e in events
            if e.activity_task_completed_event_attributes.scheduled_event_id == began.event_id
        )
        return began.event_time.ToNanoseconds() / 1e9, ended.event_time.ToNanoseconds() / 1e9

    async def history_bytes(self, run):
        events = [event for history in await self.histories(run) for event in history.events]
        return b"".join(event.SerializeToString() for event in events)

    def _kill_leftovers(self):
        for socket in self.folder.glob("*/gateway*/socket"):
            socket.unlink(missing_ok=True)  # Its gateway then exits.
        for clone in self.folder.glob("*/work/*/*"):
            for process in processes_of(clone.name):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
