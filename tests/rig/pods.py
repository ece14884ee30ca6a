"""Dispatches in pods of the test cluster: a namespace for them, workers that share a store, and the fleet's gateway."""

import itertools
import json
import shutil
import socket
import subprocess
import sys

from outpost_temporal import KubernetesSandbox
from tests.rig import kubernetes
from tests.rig.clis import KEY
from tests.rig.kubernetes import IMAGE, NODE, kubectl
from tests.rig.waiting import until

_PORTS = itertools.count(20_000, 2)


def gateway_port():
    """A gateway takes the next port too. Below 32768, the system gives neither to a connection."""
    return next(_PORTS)


class Pods:
    def __init__(self, rig, *, restricted=False):
        """A restricted namespace allows no folder of the node in a pod, and so no latch."""
        self._rig, self._restricted = rig, restricted
        self.namespace = rig.enter_context(kubernetes.namespace(restricted))
        self.store = (rig.folder / "shared store").as_uri()
        self.port = gateway_port()
        self.gateway = f"{NODE}:{self.port}"

    def table(self, *mounts, **keys):
        """A `[sandbox]` table. Mounts are as for Docker, and the rig's latches work in the pod."""
        (latches := self._rig.folder / "latches").mkdir(exist_ok=True)
        mounts = [] if self._restricted else [*mounts, {"source": latches, "target": latches}]
        volumes = [
            {"name": f"m{at}", "hostPath": {"path": str(it["source"])}} for at, it in enumerate(mounts)
        ]
        shown = [{"name": f"m{at}", "mountPath": str(it["target"])} for at, it in enumerate(mounts)]
        pod = {"volumes": volumes, "containers": [{"name": "agent", "volumeMounts": shown}]}
        table = {"kind": "kubernetes", "image": IMAGE, "namespace": self.namespace, "memory": "600m"}
        return table | keys | {"pod": pod | keys.get("pod", {})}

    def sandbox(self, *mounts, **keys):
        return KubernetesSandbox(**self.table(*mounts, **keys))

    def cli(self, cli, sandbox={}, **keys):  # noqa: B006
        """The table of a real CLI in a pod, behind the gateway."""
        mount = {"source": cli.native_binary.parent, "target": "/opt/cli"}
        table = self.table(mount, gateway=self.gateway, memory="1g", **sandbox)
        return cli.table(self._rig, binary=f"/opt/cli/{cli.name}", sandbox=table, **keys)

    def worker(self, name, agent, **config):
        """A host of its own, whose dispatches any other can take over."""
        config = {"store": self.store, "host_timeout_s": 1, "sweep_s": 0.5, **config}
        environment = kubernetes.environment() | {"DUMMY_KEY": KEY} | config.pop("environment", {})
        return self._rig.spawn(
            agent, name=name, state_dir=self._rig.folder / name, environment=environment, **config
        )

    async def lose(self, name, worker):
        await worker.stop()
        shutil.rmtree(self._rig.folder / name)

    async def start_gateway(self, config):
        """Run `outpost-temporal gateway` on the node, with the config of the worker of this name."""
        folder = self._rig.folder
        flags = ["--config", folder / f"{config}.toml", "--host", NODE, "--port", str(self.port)]
        with (folder / "gateway.log").open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "outpost_temporal.cli", "gateway", *flags],
                env={"DUMMY_KEY": KEY},
                stdout=log,
                stderr=log,
            )
        self._rig.callback(lambda: (process.kill(), process.wait()))

        def listens():
            assert process.poll() is None, (folder / "gateway.log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex((NODE, self.port + 1)) == 0

        await until(listens)
        return process

    def kubectl(self, *arguments, **options):
        return kubectl("--namespace", self.namespace, *arguments, **options)

    def all(self, kind="pods"):
        return json.loads(self.kubectl("get", kind, "--output=json"))["items"]

    @property
    def name(self):
        """That of the only pod."""
        (pod,) = self.all()
        return pod["metadata"]["name"]
