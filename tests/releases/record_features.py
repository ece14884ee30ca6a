"""Records the installed release's histories of what 0.1.0 lacked: `python -m tests.releases.record_features`.

They are of the backlog, a question and an update, a fallback, a check's round, notices, and a pull request on Gitea.
"""

import asyncio
import os

from temporalio.worker import Worker

from outpost_temporal import Repository, tools
from outpost_temporal.testing import Fault
from tests.releases.record import recording, unrecorded, write_histories
from tests.rig.forge import USERS, Project
from tests.rig.gitea import gitea_server
from tests.rig.listeners import listener
from tests.rig.rig import DONE, calls, shell
from tests.rig.waiting import status_when
from tests.test_pull_requests import agent, ended, opened, rested

FILE = "features.json.gz"


async def rounds(rig):
    no_credit = Fault(429, code="insufficient_quota")
    replies = iter([calls(("ask_user", {"question": "Which?"})), no_credit, DONE, shell("touch fixed"), DONE])
    run = await rig.start(lambda seen: next(replies), id="rounds", agent="asking", repository="checked")
    await status_when(run, phase="awaiting_approval")
    await run.answer("That one.", confirm=True)
    result = await run.result()
    assert result.agents == ("asking", "coder") and result.check.passed


async def pull_request(rig, project):
    rig.model.script = agent(("Add a note", "touch note", "Added."))
    run, status = await opened(rig, id="proposed", agent="coder", repository="forged")
    project.comment(status.number, "Add a note.")
    await rested(run, 1)
    project.call("PATCH", f"pulls/{status.number}", {"state": "closed"})
    assert (await ended(run)).state == "closed"


async def main():
    target = unrecorded(FILE)
    async with recording() as rig:
        (rig.folder / "forge").mkdir()
        gitea = rig.enter_context(gitea_server(rig.folder / "forge"))
        project = Project(gitea, {name: gitea.add_user(name) for name in USERS}, rig.repo)
        hook = f"http://127.0.0.1:{rig.enter_context(listener()).port}"
        os.environ.update(project.environment, NOTIFY_URL=hook)
        plugin = rig.plugin(
            agents={"coder": rig.agent(), "asking": rig.agent(tools=[tools.ask], fallback=["coder"])},
            repositories={
                "checked": Repository(path=rig.repo.path, check="test -e fixed", check_rounds=1),
                "forged": Repository(**project.table()),
            },
            capacity=2,
            notify={"url_env": "NOTIFY_URL"},
        )
        async with Worker(rig.client, task_queue=rig.queue, plugins=[plugin], identity="worker"):
            await rounds(rig)
            await pull_request(rig, project)
        await write_histories(rig.client, target)


if __name__ == "__main__":
    asyncio.run(main())
