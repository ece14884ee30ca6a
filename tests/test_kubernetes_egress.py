"""`egress` in a pod. The test cluster accepts a NetworkPolicy, and enforces none."""

import asyncio
from contextlib import closing, suppress

import pytest

from outpost_temporal import KubernetesSandbox, Repository
from tests.rig.kubernetes import NODE
from tests.rig.listeners import listener
from tests.rig.pods import Pods, gateway_port
from tests.rig.rig import DONE, failure_of, shell
from tests.rig.waiting import until
from tests.rig.worker import write_config
from tests.test_egress import fetch

pytestmark = pytest.mark.needs("kubernetes")


async def start_gateway(rig, pods):
    write_config(rig.folder / "gateway.toml", {"store": pods.store})
    await pods.start_gateway("gateway")


async def test_egress_is_refused_where_the_cluster_does_not_enforce_it(rig):
    pods = Pods(rig)
    await start_gateway(rig, pods)
    ran = rig.latch()
    repository = Repository(path=rig.repo.path, setup=[ran.command])
    await rig.serve(
        sandbox=pods.sandbox(gateway=pods.gateway, egress=[]), store=pods.store, repository=repository
    )
    run = await rig.start()

    def last_policy():
        policies = pods.all("networkpolicies")
        return len(policies) == 1 and list(rig.state.glob("work/*/*/output/hello-*")) and policies[0]

    policy, (pod,) = await until(last_policy), pods.all()
    error = await failure_of(run)

    assert error.code == "sandbox" and "egress is not enforced" in error.message
    assert (ran.starts, rig.model.requests, pods.all()) == (0, [], [])
    (rule,) = policy["spec"]["egress"]
    assert (
        rule["ports"] == [{"port": pods.port, "protocol": "TCP"}]
        and {"ipBlock": {"cidr": f"{NODE}/32"}} in rule["to"]
    )
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    await until(lambda: pods.all("networkpolicies") == [])


async def forward(port, to):
    async def copy(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def join(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(NODE, to)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    return await asyncio.start_server(join, NODE, port)


async def test_once_its_filter_is_proven_a_pod_reaches_the_listed_hosts_through_the_gateway(rig):
    pods, front, servers = Pods(rig), gateway_port(), {}

    class Filtered(KubernetesSandbox):
        """Plays the network plugin: the gateway's ports answer the pod only while a policy allows them."""

        async def allow_port(self, site, port, *, allowed):
            await super().allow_port(site, port, allowed=allowed)
            if allowed:
                servers[port] = rig.enter_context(closing(await forward(port, pods.port + port - front)))
            else:
                servers[port].close()

    await start_gateway(rig, pods)
    listed, for_setup = (f"127.0.0.1:{rig.enter_context(listener()).port}" for _ in range(2))
    sandbox = Filtered(**pods.table(gateway=f"{NODE}:{front}", egress=[listed], setup_egress=[for_setup]))
    repository = Repository(path=rig.repo.path, setup=[f"{fetch(f'http://{for_setup}/')} >../home/early"])
    await rig.serve(sandbox=sandbox, store=pods.store, repository=repository)
    no_password = f"export http_proxy=http://{NODE}:{front}; {fetch(f'http://{listed}/')}"
    commands = ["cat ../home/early", fetch(f"http://{listed}/"), fetch(f"http://{for_setup}/"), no_password]
    run = await rig.start([*map(shell, commands), DONE])
    await run.result()

    early, allowed, refused, unknown = rig.last.results
    assert early == allowed and "Error" not in allowed
    assert "not on the sandbox's egress list" in refused and "407" in unknown
    assert [event.subject async for event in run.events() if event.kind == "decision"] == [for_setup]
