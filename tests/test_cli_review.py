"""Ids, `diff`, `reply`, `merge` and `rm`, as a user runs them. `test_cli_merging.py` has the checkout's hard cases."""

import asyncio
import json
import os
import pty
import subprocess

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client

from outpost_temporal import Repository
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.reply import _steer
from outpost_temporal.cli.session import Session
from outpost_temporal.config import parse_config
from outpost_temporal.domain.request import Branch, Continuation
from outpost_temporal.testing import Fault, ScriptedModel
from tests.rig.repo import BROKEN, FIXED, Repo
from tests.rig.rig import DONE, shell
from tests.rig.terminal import Terminal
from tests.rig.waiting import status_when, until
from tests.rig.worker import write_config
from tests.test_cli import cli as anywhere  # noqa: F401

FIX = "sed -i 's/a - b/a + b/' calc.py"


@pytest.fixture
def cli(rig, anywhere):  # noqa: F811
    """A client in the checkout, whose config does not say where the worker's repositories are."""
    write_config(rig.repo.path / "outpost.toml", {"task_queue": rig.queue})
    (rig.repo.path / ".git/info").mkdir(exist_ok=True)
    (rig.repo.path / ".git/info/exclude").write_text("outpost.toml\n")
    anywhere.cwd = rig.repo.path
    return anywhere


def doing(command):
    """A script that runs one command after each prompt, also in a continuation."""
    replies = iter([shell(command), DONE])
    return lambda seen: next(replies)


def apply(repo, patch):
    subprocess.run(["git", "apply"], cwd=repo.path, input=patch, check=True)


def copy_of(repo, folder):
    repo.git("clone", "--quiet", ".", str(folder))
    return Repo(folder, create=False)


async def listed(rig, count):
    query = f"TaskQueue = '{rig.queue}' AND ExecutionStatus != 'Running'"

    async def is_up_to_date():
        return (await rig.client.count_workflows(query)).count == count

    await until(is_up_to_date)


async def test_a_prefix_or_this_checkouts_latest_stands_for_an_id(rig, cli):
    twin, id = Repo(rig.folder / "other/shop"), rig.queue
    await rig.serve(repositories={"shop": twin.path, "mine": rig.repo.path})
    await rig.run(doing("touch one"), id=f"{id}-a", repository="mine")
    await rig.run(doing("touch two"), id=f'{id}-a"b', repository="mine")
    await rig.run(doing("touch three"), id=f"{id}-twin", repository="shop")
    await listed(rig, 3)

    exact, prefix, latest, several, unmerged, empty = await asyncio.gather(
        cli("result", f"{id}-a", "--json"),
        cli("status", f"{id}-t", "--json"),
        cli("result", "--json"),
        cli("cancel", id, code=1),
        cli("merge", code=1),
        cli("rm", "", code=1),
    )

    assert [each.json["id"] for each in (exact, prefix, latest)] == [f"{id}-a", f"{id}-twin", f'{id}-a"b']
    assert several.err.split()[-3:] == [f"{id}-a", f'{id}-a"b', f"{id}-twin"]
    assert "Several dispatches are unmerged" in unmerged.err and "twin" not in unmerged.err
    assert "The id is empty" in empty.err


async def test_diff_shows_work_in_progress_without_disturbing_it_and_then_the_whole_branch(rig, cli):
    latch, ran = rig.latch(), rig.folder / "ran"
    work = (
        rf"{FIX}; git commit -qam Fix; printf 'caf\351\r\n\033[2J\n' > 'né w.txt'; printf '\0\1' > data; "
        "rm test_calc.py; echo x > .env; cp .git/index ../index; "
        f"for key in core.fsmonitor diff.external; do git config $key 'touch {ran}'; done"
    )
    await rig.serve()
    run = await rig.start([shell(f"{work}; {latch.command}; cmp .git/index ../index"), DONE], id=rig.queue)
    await latch.reached()

    live = await cli("diff")
    reader, writer = pty.openpty()
    words = [*cli.program, "diff", run.id]
    await asyncio.to_thread(subprocess.run, words, cwd=cli.cwd, env=cli.env, stdout=writer, check=True)
    shown = os.read(reader, 65536)
    os.close(reader), os.close(writer)
    refused = await cli("merge", code=1)
    (index,) = rig.state.glob("work/*/*/workspace/.git/index")
    assert index.read_bytes() == (index.parents[2] / "index").read_bytes() and not ran.exists()
    latch.open()
    first = await run.result()

    assert "still running" in refused.err
    assert b"\x1b[2J" not in shown and "\ufffd[2J".encode() in shown
    apply(copy := copy_of(rig.repo, rig.folder / "copy"), live._out.read_bytes())
    copy.git("add", "-A")
    assert copy.git("write-tree") == rig.repo.git("rev-parse", f"{first.head}^{{tree}}")

    rig.model.script = doing("seq 400000 > big; echo more > more")
    await cli("run", "--continue", rig.queue[:-1], "--id", f"next-{rig.queue}")
    whole = await cli("diff", f"next-{rig.queue}", code=1)
    assert "+    return a + b" in whole.out and "+more" in whole.out and "b/big" not in whole.out
    assert "did not fit in the limit of 1 MiB: big." in whole.err


@pytest.mark.slow
async def test_diff_masks_a_secret_and_says_so(rig, cli, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "a-dummy-secret-value")
    latch = rig.latch()
    await rig.serve(rig.agent(env=["DEPLOY_KEY"]))
    run = await rig.start([shell(f"echo $DEPLOY_KEY > key; {latch.command}; rm key"), DONE], id=rig.queue)
    await latch.reached()

    diff = await cli("diff", run.id, code=1)
    latch.open()
    await run.result()

    assert "+[secret DEPLOY_KEY]" in diff.out and "A secret in it is masked" in diff.err


async def test_reply_steers_then_continues_with_the_same_budget(rig, cli):
    latch = rig.latch()
    await rig.serve()
    script = [shell(f"touch one; {latch.command}"), DONE]
    run = await rig.start(script, id=rig.queue, budget={"total": 900_000, "on_exhausted": "pause"})
    await latch.reached()
    assert "Sent." in (await cli("reply", run.id, "Be brief.")).err
    latch.open()
    await run.result()
    assert "Be brief." in "".join(rig.last.prompts)

    rig.model.script = doing("touch two")
    again = await cli("reply", run.id, "Once more.", "--usd", 5, "--json")

    assert {"one", "two"} <= set(rig.repo.files(again.json["branch"]))
    assert "Once more." in "".join(rig.last.prompts) and again.json["id"] == run.id
    budget = (await rig.outpost.attach(run.id).status()).budget
    assert (budget.total, budget.usd, budget.on_exhausted) == (900_000, 5, "pause")


async def test_a_reply_that_comes_as_the_dispatch_ends_is_not_lost(rig, cli):
    latch, id = rig.latch(), rig.queue
    worker = await rig.serve(rig.agent(requires_approval=True))
    run = await rig.start([shell(f"touch one; {latch.command}"), DONE], id=id)
    await run.approve()
    await latch.reached()
    await worker.shutdown()
    await run.cancel()  # With no worker, it still runs when the text arrives.

    reply = cli.spawn("reply", id, "Add two.", "--yes")

    async def has_the_steer():
        events = (await run.handle.fetch_history()).events
        return any(
            event.workflow_execution_signaled_event_attributes.signal_name == "steer" for event in events
        )

    await until(has_the_steer)
    rig.model.script = doing("touch two")
    await rig.serve(rig.agent(requires_approval=True))
    await reply.exits()

    assert "ended before it could read that" in reply.err and "Add two." in "".join(rig.last.prompts)
    assert {"one", "two"} <= set(rig.repo.files(f"outpost/{id}"))
    async with Session(PlaceFlags(), parse_config({}, rig.folder), {"target_host": rig.address}) as session:
        assert not await _steer(session, id, "Too late for the signal itself.")

    denied = await rig.start(id=id, continuation=Continuation(dispatch=id))
    await status_when(denied, phase="awaiting_approval")
    await denied.deny()
    await listed(rig, 3)
    await cli("merge", id)
    assert (rig.repo.path / "two").exists()


async def test_merge_does_not_pass_off_red_or_failed_work_as_good(rig, cli):
    id = rig.queue
    await rig.serve(repository=Repository(path=rig.repo.path, check="test ! -e red"))
    await rig.run(doing("touch red"), id=f"{id}-red")
    await rig.run(doing("touch good"), id=f"{id}-good")
    replies = iter([shell("touch half"), Fault(401)])
    await rig.fail(
        lambda _: next(replies), id=f"{id}-later", continuation=Continuation(dispatch=f"{id}-good")
    )
    await listed(rig, 3)
    before = rig.repo.checkout_state()

    red, spoiled = await asyncio.gather(cli("merge", f"{id}-r", code=1), cli("merge", f"{id}-g", code=1))

    assert "a check that failed with exit code 1" in red.err and f"{id}-later failed" in spoiled.err
    assert rig.repo.checkout_state() == before
    assert "warning" in (await cli("merge", f"{id}-r", "--force")).err
    assert (rig.repo.path / "red").exists()


async def test_merge_refuses_to_miss_the_undoing_of_a_part_that_was_taken_by_hand(rig, cli):
    await rig.serve()
    adding = "touch keep junk debug; git add .; git commit -qm Add"
    result = await rig.run(doing(f"{adding}; rm junk debug"), id=rig.queue)
    rig.repo.commit({"keep": "", "debug": ""})
    await listed(rig, 1)

    merging, removing = await cli("merge", code=1), await cli("rm", rig.queue, code=1)

    assert "later changes to: debug." in merging.err and "is not merged" in removing.err
    rig.repo.git("restore", "--source", result.branch, "--", "debug")
    rig.repo.commit({})
    assert "already has" in (await cli("merge")).out


async def test_merge_fetches_from_the_remote_that_the_worker_pushed_to(rig, cli):
    origin = rig.folder / "origin.git"
    rig.repo.git("clone", "--quiet", "--bare", ".", str(origin))
    rig.repo.git("remote", "add", "upstream", str(origin))
    await rig.serve(repository=Repository(url=origin.as_uri()))
    result = await rig.run(doing(FIX), id=rig.queue)
    await listed(rig, 1)

    await cli("merge", "--squash")
    await cli("rm", rig.queue)

    assert (rig.repo.path / "calc.py").read_text() == FIXED and rig.repo.git("status", "--porcelain") == ""
    assert result.branch in Repo(origin, create=False).branches()


async def test_rm_removes_only_what_nobody_needs(rig, cli):
    id = rig.queue
    rig.repo.git("branch", "mine")
    await rig.serve()
    first = await rig.run(doing("touch one"), id=f"{id}-first")
    await rig.run(doing("touch two"), id=f"{id}-next", continuation=Continuation(dispatch=f"{id}-first"))
    await rig.run(doing("touch three"), id=f"{id}-mine", branch=Branch(name="mine"))
    await rig.fail(doing("mkdir sub; touch sub/.GIT"), id=f"{id}-kept")
    await listed(rig, 4)

    continued, unmerged, kept, _ = await asyncio.gather(
        cli("rm", f"{id}-first", "--force", code=1),
        cli("rm", f"{id}-next", code=1),
        cli("rm", f"{id}-kept", code=1),
        cli("rm", f"{id}-mine", "--force"),
    )
    assert f"continued by {id}-next" in continued.err and "not merged" in unmerged.err
    assert "on no branch" in kept.err and len(rig.clones()) == 1

    await asyncio.gather(cli("rm", f"{id}-next", "--force"), cli("rm", f"{id}-kept", "--force"))
    rig.repo.git("switch", "--quiet", first.branch)
    assert "checked out" in (await cli("rm", f"{id}-first", "--force", code=1)).err
    rig.repo.git("switch", "--quiet", "main")
    rig.repo.git("merge", "--squash", first.branch)
    rig.repo.git("commit", "-qm", "Squashed by hand")
    await cli("rm", f"{id}-first")

    rows, gone = await asyncio.gather(cli("list", "--json"), cli("status", f"{id}-first", code=1))
    assert not [row for row in rows.json if row["id"].startswith(id)] and "no dispatch" in gone.err
    assert rig.repo.branches() == ["main", "mine"] and rig.clones() == []
    assert [path for path in (rig.state / "store").rglob("*") if path.is_file()] == []


@pytest.mark.needs("temporal")
async def test_uncommitted_changes_go_along_and_come_back_merged(tmp_path):
    repo = Repo(tmp_path / "shop")
    (repo.path / "staged.txt").write_text("staged\n")
    repo.git("add", "staged.txt")
    for name, text in {"calc.py": f"# Mine\n{BROKEN}", "new é.txt": "one\n", ".env": "private"}.items():
        (repo.path / name).write_text(text)
    before, index = repo.checkout_state(), (repo.path / ".git/index").read_bytes()

    with ScriptedModel(doing(f"{FIX}; echo two > 'new é.txt'")) as model:
        agent = ["--provider", "anthropic", "--base-url", model.url, "--keyless", "--yes"]
        async with Terminal(tmp_path, repo.path, tmp_path / "state") as cli:
            run = await cli("run", "Fix it.", "--id", "mine", "--with-changes", *agent, "--json")
            assert (repo.path / ".git/index").read_bytes() == index
            assert {"staged.txt", ".env"} & set(repo.files(run.json["branch"])) == {"staged.txt"}

            diff, refused = await asyncio.gather(cli("diff"), cli("merge", code=1))
            assert "-one\n+two" in diff.out and "staged" not in diff.out
            assert "still uncommitted: calc.py, new é.txt, staged.txt." in refused.err
            assert repo.checkout_state() == before

            repo.commit({}, "My part")
            await cli("merge", "--squash")
            assert repo.git("diff", "main", run.json["branch"]) == ""
            await cli("rm", "mi")
    assert repo.branches() == ["main"]


@pytest.mark.slow
@pytest.mark.needs("temporal")
async def test_a_dispatch_that_the_server_has_lost_is_still_continued_and_removed(tmp_path):
    repo = Repo(tmp_path / "shop")
    (repo.path / "notes.txt").write_text("uncommitted")
    with ScriptedModel(doing("touch one")) as model:
        agent = ["--provider", "anthropic", "--base-url", model.url, "--keyless", "--yes"]
        async with Terminal(tmp_path, repo.path, tmp_path / "state") as cli:

            async def lose_the_histories():
                execution = WorkflowExecution(workflow_id="old")
                await client.workflow_service.delete_workflow_execution(
                    DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
                )

                async def is_gone():
                    return not (await client.count_workflows("WorkflowId = 'old'")).count

                await until(is_gone, 180)

            await cli.spawn("dev").says("127.0.0.1")
            port = json.loads((cli.state / "embedded/server.json").read_text())["port"]
            client = await Client.connect(f"127.0.0.1:{port}")
            assert "give --with-changes" in (await cli("run", "Go.", "--id", "old", *agent, "--usd", 3)).err
            await lose_the_histories()
            model.script = doing("touch two")
            await cli("reply", "old", "More.", "--yes")
            assert (await cli("status", "--json")).json["budget"]["usd"] == 3
            assert {"one", "two"} <= set(repo.files("outpost/old"))
            await lose_the_histories()
            assert "not merged" in (await cli("rm", "old", code=1)).err
            await cli("rm", "old", "--force")
    assert repo.branches() == ["main"]
    assert [path for path in (tmp_path / "state/store").rglob("*") if path.is_file()] == []
