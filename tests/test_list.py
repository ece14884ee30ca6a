"""`list`, on servers with and without the search attributes."""

import asyncio
import json
from datetime import timedelta

import pytest
from temporalio.client import Client

from outpost_temporal.testing import Fault
from tests.rig.attributes import register_attributes
from tests.rig.rig import DONE, Rig, shell
from tests.rig.server import start_server
from tests.rig.terminal import Terminal
from tests.rig.waiting import status_when, until


def states(rows):
    return sorted((row["id"], row["phase"], row["outcome"], row["agent"]) for row in rows)


@pytest.mark.parametrize("registered", [True, False])
@pytest.mark.needs("temporal")
async def test_each_dispatch_has_one_true_row_even_with_no_worker(tmp_path, registered):
    async with (
        await start_server() as server,
        Rig(server.client, tmp_path) as rig,
        Terminal(tmp_path, tmp_path, rig.state) as cli,
    ):
        cli.env["TEMPORAL_ADDRESS"] = rig.address
        if registered:
            await register_attributes(rig.client)
        agents = {"coder": rig.agent(), "gated": rig.agent(requires_approval=True)}
        worker = await rig.serve(agents=agents, max_history_events=30)
        long = await rig.start([shell("true"), shell("true"), DONE], id="long", agent="coder")
        await long.result()
        assert len(await rig.histories(long)) > 1
        await rig.fail([Fault(401)], id="refused", agent="coder")
        for id in ("killed", "waiting"):
            await status_when(await rig.start(id=id, agent="gated"), phase="awaiting_approval")
        await rig.outpost.attach("killed").handle.terminate()
        await worker.shutdown()
        await rig.client.start_workflow(
            "OutpostDispatch", id="late", task_queue="unserved", execution_timeout=timedelta(seconds=1)
        )
        await rig.client.start_workflow("Other", id="other", task_queue="unserved")

        async def rows(*flags):
            return (await cli("list", "--json", *flags)).json

        async def is_up_to_date():
            return (await rig.client.count_workflows("ExecutionStatus = 'Running'")).count == 2

        await until(is_up_to_date)
        every, waiting, coder, table = await asyncio.gather(
            rows(),
            rows("--phase", "awaiting_approval", "--repository", "shop"),
            rows("--agent", "coder", "--limit", 1),
            cli("list", "--phase", "done"),
        )

    assert states(every) == [
        ("killed", "done", "terminated", "gated"),
        ("late", "done", "timed_out", None),
        ("long", "done", "succeeded", "coder"),
        ("refused", "done", "failed", "coder"),
        ("waiting", "awaiting_approval", None, "gated"),
    ]
    assert [row["id"] for row in waiting + coder] == ["waiting", "refused"]
    assert ["long", "succeeded", "coder", "shop"] in [text.split()[:4] for text in table.out.splitlines()]
    assert "waiting" not in table.out


async def test_the_embedded_server_has_the_attributes_and_lists_by_the_names_that_users_know(rig):
    async with Terminal(rig.folder, rig.repo.path, rig.state) as cli:
        assert "did you mean 'running'" in (await cli("list", "--phase", "runing", code=1)).err
        agent = ["--provider", "anthropic", "--base-url", rig.model.url, "--keyless"]
        await cli("start", "Wait.", "--id", "held", *agent)
        assert [row["id"] for row in (await cli("list", "--json", "--repository", "shop")).json] == ["held"]

        port = json.loads((rig.state / "embedded/server.json").read_text())["port"]
        client = await Client.connect(f"127.0.0.1:{port}")
        await until(lambda: anext(client.list_workflows("OutpostPhase = 'awaiting_approval'"), None))
