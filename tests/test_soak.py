"""A short soak, and proof that each of its checks can fail."""

import os
import subprocess
from contextlib import closing

import pytest

from outpost_temporal import Tokens
from tests.rig import docker
from tests.soak import checks
from tests.soak.report import figures
from tests.soak.soak import Soak

BLOWS = ("worker SIGKILLs", "worker SIGTERMs", "server kills", "gateway kills")


@pytest.mark.needs("temporal", "agents", "docker")
async def test_the_promises_hold_under_chaos_and_a_breach_of_each_would_be_seen(tmp_path):
    async with Soak(tmp_path, seed=1, dispatches=8, at_once=8, hosts=1) as soak:
        await soak.run()
        assert checks.breaches(soak) == [], figures(soak)
        assert [soak.tally[blow] for blow in BLOWS] == [1, 1, 1, 1]

        succeeded = [job for job in soak.jobs if job.result.outcome == "succeeded"]
        restless = next(job for job in succeeded if job.seed and job.result.branch)
        soak.repo.git("branch", "-f", restless.result.branch, "main")
        assert f"{restless.name}: " in "\n".join(checks.landings(soak))

        job = max((job for job in succeeded if not job.seed), key=lambda job: len(job.accepted))
        for forge in (forge_commands, forge_steers, forge_usage, forge_work, forge_litter, forge_endings):
            for check, breach in forge(soak, job):
                assert breach in "\n".join(check(soak))


def amend(job, **changes):
    job.result = job.result.model_copy(update=changes)


def forge_commands(soak, job):
    (soak.ledger.folder / job.name).write_text("began 0\nwrote 0\nbegan 0\n")
    yield checks.commands, "ran a command twice"
    yield checks.commands, "having finished only [0]"


def forge_steers(soak, job):
    first, second, *_ = job.steers
    for request in (f"[{first}] [{first}]", f"[{second}] [{first}]"):
        job.last_request = request
        yield checks.steers, "twice, or out of order"
    job.last_request = ""
    yield checks.steers, "is not in the model's last request"
    amend(job, steering=[])
    yield checks.steers, "is in the result 0 times"


def forge_usage(soak, job):
    job.served = job.served.plus(Tokens(output=1))
    amend(job, usage=job.result.usage.model_copy(update={"complete": True}))
    yield checks.usage, "as complete"
    job.served = Tokens()
    amend(job, usage=job.result.usage.model_copy(update={"complete": False}))
    yield checks.usage, "was served only"


def forge_work(soak, job):
    soak.repo.git("branch", "-f", job.result.branch, "main")
    yield checks.work, "is not on its branch"
    (soak.repo.path / "stray").touch()
    yield checks.work, "checkout changed"


def forge_litter(soak, job):
    process = subprocess.Popen(["sleep", "60"], env={"OUTPOST_PROCESS": f"{job.journal}/1/"})
    soak.callback(process.wait)
    soak.callback(process.kill)
    yield checks.tidiness, f"process {process.pid} is left"
    with closing(docker.engine()) as engine:
        container = engine.containers.create(
            os.environ["OUTPOST_TEST_IMAGE"], "true", labels={"outpost.folder": str(soak.folder)}
        )
    yield checks.tidiness, f"container {container.name} is left"
    (soak.folder / "state-0/work/queue/stray").mkdir(parents=True)
    yield checks.tidiness, "stray is left"
    soak.repo.git("update-ref", "refs/outpost/pin", "main")
    yield checks.tidiness, "refs/outpost/pin is left"


def forge_endings(soak, job):
    amend(job, outcome="failed")
    yield checks.endings, f"{job.name} failed"
    job.result = None
    yield checks.endings, f"{job.name} gave no result"
