"""The worker's webhook, against a receiver on loopback."""

import base64
import json
import shlex
from datetime import UTC, datetime

import pytest
from temporalio.client import WorkflowFailureError
from temporalio.worker import Replayer

from outpost_temporal import Budget, OutpostError, OutpostPlugin, Repository, tools, wire
from outpost_temporal.activities.notifying import Poster
from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.domain import notices
from outpost_temporal.domain.approvals import Approval
from outpost_temporal.domain.calls.notifying import Deliver
from outpost_temporal.domain.receiver import Notify, Receiver
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import line
from outpost_temporal.domain.webhook_body import body_of
from outpost_temporal.testing import Reply
from tests.rig.listeners import listener, private_certificate
from tests.rig.receiver import HANG, NOTIFY, PATH, SECRET, is_genuine, receiver
from tests.rig.rig import DONE, FIX, calls, failure_of, shell
from tests.rig.waiting import status_when, until
from tests.rig.worker import write_config
from tests.test_cli_embedded import KEY, WORKER, cli, model, repo  # noqa: F401


@pytest.fixture
def hook(monkeypatch):
    with receiver() as hook:
        for name, value in hook.variables.items():
            monkeypatch.setenv(name, value)
        yield hook


def delivery(notice=None):
    notice = notice or notices.terminated("one", None, None)
    return Deliver(id=notices.delivery_id("one"), at=datetime.now(UTC), agent=None, notice=notice)


async def post(variables, notify=NOTIFY):
    catalog = Catalog()
    catalog.receiver = lambda agent: Receiver(Notify(**notify), variables)
    return await Poster(catalog).deliver(delivery())


async def notices_of(rig, run):
    """The deliveries that the dispatch started, or tried to."""
    events = [event for history in await rig.histories(run) for event in history.events]
    ids = [event.start_child_workflow_execution_initiated_event_attributes.workflow_id for event in events]
    return [rig.client.get_workflow_handle(id) for id in ids if id]


async def replay(histories, **settings):
    for history in histories:
        await Replayer(workflows=[], plugins=[OutpostPlugin(**settings)]).replay_workflow(history)


async def test_each_need_is_told_once_across_continue_as_new_and_then_the_ending(rig, hook):
    agent = rig.agent(tools=[tools.ask, tools.shell], requires_approval=True)
    await rig.serve(agent, notify=NOTIFY, max_history_events=20)
    script = [calls(("ask_user", {"question": "Colour?", "options": ["Red"]})), shell("touch new"), DONE]
    budget = Budget(total=1, on_exhausted="pause")
    run = await rig.start(script, id=rig.queue, budget=budget, metadata={"ticket": "7"})

    async def carry_on_as_new():
        runs = len(await rig.histories(run))
        while len(await rig.histories(run)) < runs + 2:
            await run.handle.signal(wire.WAKE_SIGNAL)

    approval = (await hook.request(1)).data
    assert f"outpost-temporal approve {run.id} start" in approval["commands"]
    assert (approval["agent"], approval["repository"], approval["metadata"]) == (
        "coder",
        "shop",
        {"ticket": "7"},
    )
    await carry_on_as_new()
    await run.approve(approval["approval"])

    question = (await hook.request(2)).data
    assert question["detail"] == "Colour?\n- Red"
    await run.answer("Red", id=shlex.split(question["commands"][0])[-1])

    pause = (await hook.request(3)).data
    assert pause["commands"][0] == f"outpost-temporal budget {run.id} --tokens N"
    await carry_on_as_new()
    timers = [
        e for e in (await rig.histories(run))[-1].events if e.HasField("timer_started_event_attributes")
    ]
    assert timers == []
    await run.set_budget(Budget(total=10**6))

    result, ending = await run.result(), (await hook.request(4)).data
    assert (ending["outcome"], ending["branch"], ending["detail"]) == ("succeeded", result.branch, "Done.")
    assert hook.types == [f"dispatch.{kind}" for kind in ("approval", "question", "budget", "ended")]
    assert [each.id for each in await notices_of(rig, run)] == [each.id for each in hook.seen]
    await replay(await rig.histories(run))


async def test_a_red_check_is_no_success_and_a_need_met_at_once_is_not_told(rig, hook):
    repository = Repository(path=rig.repo.path, check="echo 2 tests broke; exit 3")
    await rig.serve(rig.agent(requires_approval=True), repository=repository, notify=NOTIFY)
    run = await rig.start([shell("touch new"), Reply("All succeeded!")])
    await run.approve()
    assert (await run.result()).outcome == "succeeded"

    posted = await hook.request(1)
    assert (posted.data["outcome"], posted.data["check"]) == ("check_failed", "failed")
    assert "FAILED" in posted.json["text"] and "2 tests broke" in posted.data["detail"]
    assert b"succe" not in posted.body and b" merge " not in posted.body


@pytest.mark.parametrize("request_", [{"brief": " "}, {"brief": "Fix it.", "agent": "nobody"}])
@pytest.mark.parametrize("notify", [NOTIFY, None], ids=["with", "without"])
async def test_a_failure_before_the_plan_is_told_and_replays_under_any_config(rig, hook, request_, notify):
    await rig.serve(notify=notify)
    handle = await rig.client.start_workflow(wire.WORKFLOW_TYPE, request_, id=rig.queue, task_queue=rig.queue)
    error, history = await failure_of(rig.outpost.attach(handle.id)), await handle.fetch_history()
    if notify:
        data = (await hook.request(1)).data
        assert (data["outcome"], data["error"], data["detail"]) == ("failed", "configuration", error.message)
    else:
        assert "notif" not in history.to_json().lower() and "marker" not in history.to_json().lower()
    await replay([history], notify=None if notify else NOTIFY)


async def test_a_hanging_receiver_holds_up_neither_a_cancel_nor_the_next_dispatch(rig, hook):
    hook.otherwise, latch = HANG, rig.latch()
    await rig.serve(notify=NOTIFY)
    run = await rig.start([shell(latch.command), DONE])
    await latch.reached()
    await run.cancel()
    await until(lambda: hook.seen)
    assert (await status_when(run, phase="done")).result.outcome == "cancelled"
    assert (await rig.run([DONE])).outcome == "succeeded"

    assert (await hook.request(1)).data["outcome"] == "cancelled"
    assert (await rig.client.get_workflow_handle(hook.seen[0].id).describe()).close_time is None


async def test_a_cancel_before_any_worker_ran_is_told(rig, hook):
    run = await rig.start()
    await run.handle.cancel()
    await rig.serve(notify=NOTIFY)
    assert (await hook.request(1)).data["outcome"] == "cancelled"
    assert (await status_when(run, phase="done")).result.outcome == "cancelled"


async def test_the_sweep_tells_of_a_termination_and_where_the_work_is(rig, hook):
    latch = rig.latch()
    await rig.serve(notify=NOTIFY, sweep_s=0.2)
    run = await rig.start([shell(f"echo half > new; {latch.command}"), DONE])
    await latch.reached()
    await run.handle.terminate()
    data = (await hook.request(1)).data
    assert (data["outcome"], data["id"]) == ("terminated", run.id)
    assert rig.repo.git("show", f"{data['branch']}:new") == "half\n"


async def test_a_notice_outlasts_errors_and_a_killed_worker_and_gives_no_secret_away(rig, hook):
    hook.answers = [500, 307, HANG]
    worker = rig.spawn(environment=hook.variables, notify=NOTIFY)
    run = await rig.start([Reply(f"I found {hook.variables['HOOK_URL']} and {SECRET}.")])
    await run.result()
    await hook.request(3)
    await worker.stop()
    rig.spawn(environment=hook.variables, notify=NOTIFY)

    last = await hook.request(4)
    (notice,) = await notices_of(rig, run)
    await notice.result()
    assert [(each.path, each.id, each.body) for each in hook.seen] == [(PATH, notice.id, last.body)] * 4
    assert last.data["detail"] == "I found [secret HOOK_URL] and [secret HOOK_SECRET]."
    assert not is_genuine(SECRET, last.headers, last.body + b" ")

    history = await notice.fetch_history()
    pauses = [event.timer_started_event_attributes.start_to_fire_timeout.seconds for event in history.events]
    assert list(filter(None, pauses)) == [1, 2]
    kept = b"".join(event.SerializeToString() for event in history.events)
    assert b"answered 500" in kept and b"No redirect is followed" in worker.log.read_bytes()
    kept += await rig.history_bytes(run) + worker.log.read_bytes()
    assert PATH.encode() not in kept and SECRET.encode() not in kept


async def test_a_receiver_that_is_gone_ends_the_retries(rig, hook):
    hook.otherwise = 410
    await rig.serve(notify=NOTIFY)
    await rig.run()
    with pytest.raises(WorkflowFailureError) as failure:
        await rig.client.get_workflow_handle((await hook.request(1)).id).result()
    assert "answered 410" in failure.value.cause.message and len(hook.seen) == 1


async def test_only_the_kinds_in_on_are_posted_and_a_secret_is_optional(hook):
    assert (await post(hook.variables, NOTIFY | {"on": ["question"]})).problem is None
    assert hook.seen == []
    url = hook.variables["HOOK_URL"].replace("//", "//ada:p%40ss@")
    assert (await post({"HOOK_URL": url}, {"url_env": "HOOK_URL", "on": ["ended"]})).problem is None
    (posted,) = hook.seen
    assert "webhook-signature" not in posted.headers
    assert posted.headers["authorization"] == f"Basic {base64.b64encode(b'ada:p@ss').decode()}"


async def test_the_workers_proxy_and_authority_are_used(tmp_path):
    certificate = private_certificate(tmp_path, "hooks.test")
    with receiver(certificate) as hook, listener() as proxy:
        variables = hook.variables | {
            "HOOK_URL": f"https://hooks.test:{hook.server_port}{PATH}",
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}",
        }
        problem = (await post(variables)).problem
        assert "not trusted" in problem and "hooks.test" not in problem
        assert (await post(variables | {"SSL_CERT_FILE": str(certificate)})).problem is None
        assert (await hook.request(1)).path == PATH
        assert [target for target, _ in proxy.seen] == [f"hooks.test:{hook.server_port}"] * 2
    assert "cannot be reached" in (await post(variables)).problem


def test_an_agents_text_stays_text_in_slack():
    text = "<!channel> <@U1> ``` <https://a.test|docs> @here \x1b[2J" + "&" * 9000
    notice = notices.asking("a`<b>; c", Approval(id="start", summary=text))
    body = json.loads(body_of(delivery(notice), Masker()))
    sections = [block["text"] for block in body["blocks"]]
    heading, detail, commands = (section["text"] for section in sections)

    assert all(section["verbatim"] and len(section["text"]) <= 3000 for section in sections)
    assert not set("<>\x1b") & set(body["text"] + heading + detail + commands)
    assert [each.count("`") for each in (heading, detail, commands)] == [2, 6, 6]
    assert "&lt;!channel&gt;" in detail and "a.test" not in body["text"]
    assert shlex.split(body["data"]["commands"][1]) == ["outpost-temporal", "approve", "a`<b>; c", "start"]


def test_a_secret_in_the_brief_is_masked_even_where_the_summary_cut_it():
    key = "dummy&key-0123456789"
    notice = notices.asking("one", Approval(id="start", summary=line(f"Use {key}, yes {key}", 45)))
    body = body_of(delivery(notice), Masker([("KEY", key)]))
    assert json.loads(body)["data"]["detail"] == "Use [secret KEY], yes …"
    assert b"dummy" not in body


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("HOOK_URL", " ", "is not set"),
        ("HOOK_URL", "hooks.test/dummy", "is no http"),
        ("HOOK_URL", "https://hooks.test:dummy/", "is no http"),
        ("HOOK_SECRET", "whsec_dummy!", "is not base64"),
        ("HOOK_SECRET", "dummy", "under 16 bytes"),
    ],
)
def test_a_malformed_variable_is_named_and_not_shown(name, value, problem):
    variables = {"HOOK_URL": "http://127.0.0.1/\r\n", "HOOK_SECRET": SECRET, name: value}
    with pytest.raises(OutpostError, match=f"^{name}, .*{problem}") as error:
        Receiver(Notify(**NOTIFY), variables).check()
    assert "dummy" not in error.value.message


async def test_a_missing_variable_stops_worker_run_and_doctor(address, cli, repo):  # noqa: F811
    write_config(repo.path / "outpost.toml", {"notify": NOTIFY})
    cli.env |= {"ANTHROPIC_API_KEY": KEY, "HOOK_SECRET": SECRET}
    commands = [
        cli.spawn("worker", TEMPORAL_ADDRESS=address),
        cli.spawn("run", "Fix it."),
        cli.spawn("doctor"),
    ]
    for command in commands:
        await command.says("HOOK_URL, which `notify` names, is not set")
        assert await until(command.process.poll) > 0 and "Traceback" not in command.err


@pytest.mark.needs("temporal")
async def test_each_terminal_has_its_own_receiver_and_a_dead_one_lets_the_worker_go(cli, repo, model):  # noqa: F811
    write_config(repo.path / "outpost.toml", {"notify": NOTIFY | {"on": ["ended"]}})
    model.script = FIX
    cli.env |= {"ANTHROPIC_API_KEY": KEY}
    with receiver() as slow, receiver() as dead:
        slow.answers, dead.otherwise = [503, 503, 503], HANG  # Which outlasts an idle worker's usual stay.
        first = cli.spawn("run", "Fix it.", "--id", "one", "--yes", **slow.variables)
        await cli("run", "Fix it.", "--id", "two", "--yes", **dead.variables)
        await first.exits()
        await until(lambda: not cli.processes(WORKER))
        assert [each.data["id"] for each in slow.seen] == ["one"] * 4
        assert {each.data["id"] for each in dead.seen} == {"two"}
        assert (await slow.request(4)).data["outcome"] == "succeeded"
    files = [path for path in cli.state.rglob("*") if path.is_file()]
    assert [path for path in files for secret in (PATH, SECRET) if secret.encode() in path.read_bytes()] == []
