"""Sequences of random work, each through a real dispatch, and the count of how they ended."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from outpost_temporal import Branch, OutpostError
from tests.oracle.bases import BASES, add_bases
from tests.oracle.judge import Judge, branches_of, git
from tests.oracle.notes import Notes
from tests.rig import docker, kubernetes
from tests.rig.rig import DONE, shell

_PATIENCE_S = 600


@dataclass(frozen=True)
class Verdict:
    seed: int
    sandbox: str
    failure: str | None
    """The first reason that the judge saw, if the dispatch failed."""
    breaches: list[str]


class Trial:
    """A seed fixes a sequence's base and operations. Every `docker_every`th runs in Docker, and none if that is 0."""

    def __init__(self, rig, *, docker_every, spawn=None, pods=None):
        """With `pods`, all sequences run in those."""
        self.rig, self.docker_every, self.pods = rig, docker_every, pods
        self.notes = Notes(rig.folder / "notes")
        self.verdicts = []
        add_bases(rig.repo)
        rig.model.script = self._play
        (home := rig.folder / "home").mkdir()
        agents, environment = {"host": rig.table(tools=["shell"])}, {"HOME": str(home)}
        if docker_every:
            agents["docker"] = agents["host"] | {"sandbox": docker.sandbox_table(None, self.notes.mount)}
            environment |= docker.environment()
        if pods:
            agents["pod"] = agents["host"] | {"sandbox": pods.table(self.notes.mount)}
            environment |= kubernetes.environment()
        (spawn or rig.spawn)(agents=agents, environment=environment, heartbeat_timeout_s=None)

    def _play(self, seen):
        if seen.timeline[-1][0] == "result":
            return DONE
        seed = seen.prompts[0].split()[-1]
        return shell(self.notes.command(seed, f"{seed}/{seen.step}", *(["told"] if seen.step else [])))

    def sandbox_of(self, seed):
        if self.pods:
            return "pod"
        return "docker" if self.docker_every and seed % self.docker_every == 0 else "host"

    async def dispatch(self, seed):
        """Run one sequence, and return its judge."""
        branch = Branch(base=BASES[seed % len(BASES)])
        try:
            result = await self.rig.run(brief=f"Sequence {seed}", agent=self.sandbox_of(seed), branch=branch)
        except OutpostError as error:
            result = error.result
        before, after = (self.notes.read(str(seed), moment) for moment in ("before", "after"))
        assert after, f"the agent of seed {seed} did not finish: {result}"
        return await asyncio.to_thread(Judge, self.rig.repo.path, result, before, after)

    async def run(self, seeds, at_once=4):
        waiting = iter(seeds)

        async def work_through():
            for seed in waiting:
                try:
                    judge = await asyncio.wait_for(self.dispatch(seed), _PATIENCE_S)
                    verdict = await asyncio.to_thread(self._verdict, seed, judge)
                except Exception as error:  # One sequence must not end a long run.
                    verdict = Verdict(
                        seed, self.sandbox_of(seed), None, [f"it could not be judged: {error!r}"]
                    )
                self.verdicts.append(verdict)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(at_once):
                tasks.create_task(work_through())

    def _verdict(self, seed, judge):
        breaches = judge.breaches()
        if not breaches:  # Each clone is given all of its source's branches, which would slow a long run.
            deletions = "".join(f"delete refs/heads/{name}\n" for name in branches_of(judge.result))
            git(judge.source, "-c", "core.packedRefsTimeout=60000", "update-ref", "--stdin", given=deletions)
        failure = [*judge.excuses(), "no reason"][0] if judge.result.outcome == "failed" else None
        return Verdict(seed, self.sandbox_of(seed), failure, breaches)

    @property
    def breaches(self):
        return [
            f"seed {each.seed} ({each.sandbox}): {breach}"
            for each in self.verdicts
            for breach in each.breaches[:5]
        ]

    def report(self):
        counts = Counter()
        for verdict in self.verdicts:
            counts[f"ran in the sandbox {verdict.sandbox}"] += 1
            counts["ended in failure" if verdict.failure else "ended in success"] += 1
            counts.update([f"failed for {verdict.failure}"] if verdict.failure else [])
            counts["were judged to have a breach"] += bool(verdict.breaches)
        total = len(self.verdicts)
        shares = [f"{count:>6} {count / total:6.1%}  {name}" for name, count in sorted(counts.items())]
        return "\n".join([*self.breaches, f"Of {total} sequences:", *shares])
