"""The `Networking` of a sandbox on the worker's machine, which uses the state folder's own gateway."""

import asyncio
import shlex
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.gateway.link import Attachment
from outpost_temporal.gateway.records import Door, Folder, Grant, Handover
from outpost_temporal.host.manifest import Manifest
from outpost_temporal.host.networking import Networking
from outpost_temporal.host.records import Records
from outpost_temporal.host.settings import Settings
from outpost_temporal.network import Proxies, certificates
from outpost_temporal.sandbox.capabilities import RelaysToGateway
from outpost_temporal.sandbox.docker_sibling import own_container
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.sandbox.processes import Processes


class LocalNetworking(Networking):
    """A container's door is a socket, to which a relay leads. The host sandbox needs none."""

    def __init__(
        self,
        manifest: Manifest,
        processes: Processes,
        records: Records,
        settings: Settings,
        environ: Callable[[], Mapping[str, str]],
    ) -> None:
        super().__init__(manifest, processes, records, settings, environ)
        self._state, sandbox = settings.state_dir.resolve(), processes.sandbox
        self._relay = sandbox if self._needs_gateway and isinstance(sandbox, RelaysToGateway) else None
        # A gateway in a container of its own does not share the loopback of a worker's container.
        apart = self._relay is None and own_container()
        self.folder = Folder(self._state / ("gateway-inside" if apart else "gateway"))
        self._refusals = self._site.root / "refusals"
        self._recorded = 0
        self._attachment = Attachment(self.folder, sibling=True, on_refusal=self._record_refusals)

    @property
    def door(self) -> str | None:
        """The name of the sandbox's door to the gateway, if it has one."""
        return self._site.name if self._relay else None

    @property
    def gateway(self) -> tuple[str, int] | None:
        return self._relay.relay_address(self._site) if self._relay else None

    @property
    def _proxy_url(self) -> str:
        return "http://{}:{}".format(*self.gateway or ())

    async def install(self) -> None:
        await super().install()
        if self._relay:
            await self._relay.install_relay(self._site, self._state / "gateway")

    async def _open_door(self, hosts: tuple[str, ...] | None) -> None:
        is_new = self.folder.read(Door, self._site.name) is None
        self.folder.write(
            self._site.name, Door(socket=self._site.gateway_socket, hosts=hosts, refusals=self._refusals)
        )
        await self._attachment.hand_over(await self.handover(self._site.name))
        if is_new:
            await self._check_relay()

    async def _check_relay(self) -> None:
        command = shlex.join(["sh", str(self._processes.root / "control/relay/start.sh"), "check"])
        process = self._processes[f"relay-{uuid.uuid4().hex[:12]}"]
        done = await complete(process, Launch(command, deadline_s=60), self._records.mask, 1000)
        if done.exit_code:
            raise OutpostError(
                "sandbox",
                f"The sandbox cannot reach the gateway: {done.output or done.stopped}\nRun the worker on the "
                "engine's own machine, or set gateway = false and no egress.",
            )

    async def keep_door(self) -> None:
        if self._relay and not self._attachment.is_kept:
            handover = await self.handover(self._site.name)
            if self.folder.read(Door, self._site.name) and not self._attachment.is_kept:
                self._attachment.keep(handover)

    async def handover(self, name: str, key: str | None = None) -> Handover:
        environ = self._environ()
        return Handover(
            name=name,
            key=key,
            proxies=Proxies.of(environ),
            certificates=await asyncio.to_thread(certificates, environ),
            orphan_s=self._processes.orphan_s,
        )

    async def end_tokens(self) -> None:
        for name in self.folder.names(Grant, f"{self._site.name}.*"):
            self.folder.delete(Grant, name)

    async def close(self) -> None:
        self.release()
        self.folder.delete(Door, self._site.name)
        await self._record_refusals()

    def release(self) -> None:
        self._attachment.release()

    async def _record_refusals(self) -> None:
        lines, first = [], self._recorded
        with suppress(FileNotFoundError):
            lines = self._refusals.read_bytes().split(b"\n")[first:-1]
        await self._journal_refusals(self._site.name, lines, first)
        self._recorded = first + len(lines)
