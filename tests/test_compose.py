"""Dispatches inside a user's workflows, and the two workflows that come ready."""

import ast

import pytest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.worker import Replayer, Worker

import outpost_temporal
from activities.github import open_pull_request
from outpost_temporal import Repository
from outpost_temporal.testing import Reply
from tests.rig import parents
from tests.rig.github import TOKEN, github_server
from tests.rig.repo import FIXED, Repo
from tests.rig.rig import DONE, FIX, shell
from tests.rig.waiting import status_when, until
from tests.rig.worker import ROOT
from workflows.fan_out import FanOut
from workflows.fix_until_green import FixUntilGreen


async def start(rig, workflow, *arguments):
    return await rig.client.start_workflow(
        workflow, args=arguments, id=f"parent-{rig.queue}", task_queue=rig.queue
    )


async def cause_of(parent):
    with pytest.raises(WorkflowFailureError) as failure:
        await parent.result()
    return failure.value.cause


async def at_work(rig, workflow, *arguments):
    """A parent, whose dispatch has written a file, gone on as a new run, and now waits in a command."""
    latch = rig.latch()
    rig.model.script = [shell("touch kept"), shell("true"), shell(latch.command), DONE]
    await rig.serve(workflows=parents.ALL, max_history_events=30)
    parent = await start(rig, workflow, *arguments)
    await latch.reached()
    return parent, rig.outpost.attach(rig.queue)


async def test_a_workflow_on_another_queue_gets_a_typed_answer_and_replays(rig):
    rig.model.script = [Reply('{"count": 3}')]
    client = await Client.connect(rig.address, plugins=[rig.plugin()])
    other = f"{rig.queue}-other"
    async with (
        Worker(client, task_queue=rig.queue, build_id="test"),
        Worker(client, task_queue=other, workflows=parents.ALL, build_id="test", max_cached_workflows=0),
    ):
        parent = await client.start_workflow(parents.Counting.run, id=other, task_queue=other)
        assert await parent.result() == 3
    replayer = Replayer(workflows=parents.ALL, plugins=[rig.plugin()], build_id="test")
    await replayer.replay_workflow(await parent.fetch_history())


async def test_a_failure_has_its_code_and_result_and_fails_a_workflow_that_lets_it_escape(rig):
    rig.model.script = [shell("touch a"), DONE]
    await rig.serve(workflows=parents.ALL)
    code, branch = await (await start(rig, "Catching")).result()
    assert code == "budget" and "a" in rig.repo.files(branch)

    cause = await cause_of(await start(rig, "Holding", {"budget": {"input": 1}}, True))
    assert (cause.type, cause.details[0]["outcome"]) == ("budget", "failed")
    assert (await cause_of(await start(rig, "Holding", {"passes": 0}, True))).type == "configuration"


async def test_a_workflow_steers_approves_funds_and_denies_its_dispatch(rig):
    rig.model.script = [shell("true"), DONE]
    await rig.serve(rig.agent(requires_approval=True), workflows=parents.ALL)
    options = {"id": rig.queue, "budget": {"input": 1, "on_exhausted": "pause"}}
    parent = await start(rig, "Holding", options, True)
    await parent.signal("call", args=["steer", ["Be brief."]])
    await parent.signal("call", args=["approve", []])
    await until(lambda: rig.model.requests)
    await status_when(rig.outpost.attach(rig.queue), phase="awaiting_budget")
    await parent.signal("call", args=["set_budget", [{"input": 1000}]])
    assert (await parent.result())["text"] == "Done." and "Be brief." in rig.last.prompts

    parent = await start(rig, "Holding", {}, True)
    await parent.signal("call", args=["deny", []])
    assert (await cause_of(parent)).type == "denied"


async def test_a_dispatch_that_its_workflow_cancels_returns_its_branch(rig):
    parent, _ = await at_work(rig, "Holding", {"id": rig.queue}, True)
    await parent.signal("call", args=["cancel", []])
    result = await parent.result()
    assert result["outcome"] == "cancelled" and "kept" in rig.repo.files(result["branch"])


@pytest.mark.parametrize("awaits", [True, False])
async def test_a_cancelled_workflow_ends_only_once_its_dispatch_has_saved_its_work(rig, awaits):
    parent, run = await at_work(rig, "Holding", {"id": rig.queue}, awaits)
    await parent.cancel()
    await cause_of(parent)
    assert {(await handle.describe()).status for handle in (run.handle, parent)} == {
        WorkflowExecutionStatus.CANCELED
    }
    assert "kept" in rig.repo.files(f"outpost/{run.id}")
    await rig.assert_nothing_left(run)


async def test_giving_up_the_wait_cancels_the_dispatch(rig):
    parent, run = await at_work(rig, "Impatient", rig.queue)
    await parent.signal("give_up")
    await parent.result()
    assert (await run.handle.describe()).status == WorkflowExecutionStatus.CANCELED


async def test_a_terminated_workflow_has_its_dispatch_cancelled(rig):
    parent, run = await at_work(rig, "Holding", {"id": rig.queue}, True)
    await parent.terminate()
    result = await run.result()
    assert result.outcome == "cancelled" and "kept" in rig.repo.files(result.branch)


async def test_a_steer_after_the_end_fails_the_workflow_rather_than_its_task(rig):
    await rig.serve(workflows=parents.ALL)
    parent = await start(rig, "Holding", {"id": rig.queue}, False)
    await until(lambda: rig.model.requests)
    await rig.outpost.attach(rig.queue).result()
    await parent.signal("call", args=["steer", ["Late."]])
    assert "has ended" in (await cause_of(parent)).message


async def test_fix_until_green_feeds_the_check_back_until_it_passes_or_the_rounds_run_out(rig):
    rig.model.script = [shell("touch notes"), DONE, *FIX[1:]]
    repository = Repository(path=rig.repo.path, check="python3 test_calc.py")
    await rig.serve(repository=repository, workflows=[FixUntilGreen])

    result = await (await start(rig, "FixUntilGreen", {"brief": "Fix it."})).result()
    assert result["check"]["exit_code"] == 0 and rig.repo.show(result["branch"], "calc.py") == FIXED
    assert rig.last.prompts[0] == "Fix it." and "AssertionError" in rig.last.prompts[1]

    red = await cause_of(await start(rig, "FixUntilGreen", {"brief": "Fix it.", "rounds": 1}))
    assert red.type == "StillRed" and "notes" in rig.repo.files(red.details[0]["branch"])
    assert "rounds" in str(await cause_of(await start(rig, "FixUntilGreen", {"brief": "Go.", "rounds": 0})))


async def fan_out(rig, repositories, **campaign):
    await rig.serve(repositories=repositories, workflows=[FanOut], activities=[open_pull_request])
    campaign = {"brief": "Tidy.", "title": "Tidy up", "repositories": list(repositories), **campaign}
    return await start(rig, "FanOut", campaign)


@pytest.mark.needs("github-schemas")
async def test_fan_out_opens_one_pull_request_for_each_change_and_reports_the_rest(rig, monkeypatch):
    repositories = {
        "acme/shop": Repository(path=rig.repo.path),
        "acme/red": Repository(path=rig.repo.path, check="false"),
        "acme/tidy": Repository(path=Repo(rig.folder / "tidy").path),
        "acme/hidden": Repository(path=rig.repo.path),
        "acme/broken": Repository(path=rig.repo.path, setup=["false"]),
    }
    Repo(rig.folder / "tidy", create=False).commit({"tidied": ""})
    latch = rig.latch()
    rig.model.script = [shell(f"{latch.command}; touch tidied"), DONE]
    github = rig.enter_context(github_server())
    hosted = [github.add(name, default_branch="trunk") for name in ("acme/shop", "acme/red")]
    github.fail_next("pulls/create", done=True)
    monkeypatch.setenv("GITHUB_API_URL", github.api_url)
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    parent = await fan_out(rig, repositories, usd=5, concurrency=2)
    await latch.reached(2)
    assert len((await parent.describe()).raw_description.pending_children) == 2
    latch.open()
    report = await parent.result()

    (shop,), (red,) = (each.pulls.values() for each in hosted)
    assert report["pull_requests"] == {"acme/shop": shop["html_url"], "acme/red": red["html_url"]}
    assert (shop["title"], shop["base"]["ref"]) == ("Tidy up", "trunk")
    assert (shop["draft"], red["draft"]) == (False, True)
    assert all(part in shop["body"] for part in ("Done.", "**Check:** none was run", "**Cost:** $"))
    assert "**Check: failed**" in red["body"]
    assert "tidied" in rig.repo.files(shop["head"]["ref"])
    assert report["unchanged"] == ["acme/tidy"]
    assert report["failed"].keys() == {"acme/hidden", "acme/broken"}
    assert "404" in report["failed"]["acme/hidden"] and "setup" in report["failed"]["acme/broken"]
    assert TOKEN not in (await parent.fetch_history()).to_json()


async def test_fan_out_stops_spending_once_its_pool_is_empty(rig):
    repositories = dict.fromkeys(["acme/a", "acme/b", "acme/c"], rig.repo.path)
    report = await (await fan_out(rig, repositories, usd=0.000001, concurrency=1)).result()
    assert len(rig.model.requests) == 1
    assert all(report["failed"][name].startswith("budget") for name in ("acme/b", "acme/c"))


def test_the_ready_workflows_use_only_the_public_api():
    public = {f"outpost_temporal.{name}" for name in outpost_temporal.__all__}
    for module in (outpost_temporal.workflow, outpost_temporal.forge):
        public |= {f"{module.__name__}.{name}" for name in module.__all__}
    for path in [ROOT / "worker.py", *ROOT.glob("workflows/*.py"), *ROOT.glob("activities/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = {prefix + alias.name for alias in node.names}
                assert {name for name in names if name.startswith("outpost_temporal.")} <= public, path
