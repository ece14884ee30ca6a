"""One run: its server, model and workers, and the dispatches that go through them."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, suppress

from outpost_temporal import Outpost
from tests.oracle.bases import add_bases
from tests.oracle.judge import Judge, kept_clone
from tests.rig.repo import Repo
from tests.rig.waiting import until
from tests.soak import leftovers
from tests.soak.chaos import wreak
from tests.soak.jobs import draw_jobs
from tests.soak.ledger import Ledger
from tests.soak.model import UnreliableModel
from tests.soak.server import Server
from tests.soak.user import User
from tests.soak.workers import Supervised, agent_tables

_WORKERS = 2
_SWEEP_S = 5


class Soak(AsyncExitStack):
    """What the dispatches left stays in place for the checks, until this is closed."""

    def __init__(self, folder, *, seed, dispatches, at_once, hosts):
        super().__init__()
        self.folder, self.seed, self.at_once, self.hosts = folder, seed, at_once, hosts
        self.jobs = draw_jobs(seed, dispatches)
        self.tally = Counter()
        self.ledger = Ledger(folder / "ledger")
        self.repo = Repo(folder / "shop")
        add_bases(self.repo)
        self.checkout = self.repo.checkout_state()

    @property
    def ended(self):
        return [job for job in self.jobs if job.result]

    @property
    def kept(self):
        """The folders of the dispatches whose random work could not be saved. The oracle judges those."""
        return [clone.parent for job in self.ended if job.seed and (clone := kept_clone(job.result))]

    @property
    def stray_clones(self):
        return set(leftovers.clones(self.folder)).difference(self.kept)

    def judge(self, job):
        """The oracle's, for a job that did random work and was not stopped in the middle of it."""
        before, after = (self.ledger.notes.read(job.name, moment) for moment in ("before", "after"))
        return Judge(self.repo.path, job.result, before, after) if after and job.result.base else None

    async def run(self):
        model = self.enter_context(UnreliableModel(self.jobs, self.ledger, self.tally))
        agents = agent_tables(model.url, self.ledger)
        self.callback(leftovers.remove, self.folder, self.jobs)
        async with AsyncExitStack() as running:
            server = Server(self.folder)
            running.push_async_callback(server.kill)
            outpost = Outpost(await server.start())
            workers = [
                await running.enter_async_context(self._worker(number, server, agents))
                for number in range(_WORKERS)
            ]
            waiting = iter(self.jobs)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(wreak(self.seed, self.jobs, workers, server, self.tally, self.folder))
                for _ in range(self.at_once):
                    tasks.create_task(self._work_through(waiting, outpost))
            # A folder whose removal a kill interrupted is the next sweep's to finish.
            with suppress(TimeoutError):
                await until(lambda: not self.stray_clones, timeout_s=4 * _SWEEP_S)

    def _worker(self, number, server, agents):
        config = {
            "state_dir": self.folder / f"state-{number % self.hosts}",
            "sweep_s": _SWEEP_S,
            "max_history_events": 60,
            "repositories": {"shop": self.repo.path},
            "agents": agents,
        }
        return Supervised(server.address, self.folder / f"worker-{number}.toml", config, self.tally)

    async def _work_through(self, waiting, outpost):
        for job in waiting:
            await User(outpost, job, self.tally).see_through()
