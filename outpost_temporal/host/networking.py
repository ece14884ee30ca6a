"""How a dispatch's commands reach the network: by the worker's proxy, or through their door to the gateway."""

import asyncio
import shlex
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from outpost_temporal.domain import events
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.gateway.link import Attachment
from outpost_temporal.gateway.records import Door, Folder, Grant, Handover, Refusal
from outpost_temporal.host.manifest import Manifest
from outpost_temporal.host.records import Records
from outpost_temporal.host.settings import Settings
from outpost_temporal.network import CERTIFICATE_VARIABLES, LOOPBACK, Proxies, certificates
from outpost_temporal.sandbox.capabilities import (
    EnforcesEgress,
    HasNetworkMode,
    RelaysToGateway,
    egress_of,
    reachable_hosts,
)
from outpost_temporal.sandbox.docker_sibling import own_container
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch, Processes

_CERTIFICATES = "certificates.pem"


class Networking:
    def __init__(
        self,
        manifest: Manifest,
        processes: Processes,
        records: Records,
        settings: Settings,
        environ: Callable[[], Mapping[str, str]],
    ) -> None:
        """`environ` gives the variables of the worker, or of the terminal that the agent came from."""
        self._processes, self._site, self._records = processes, processes.site, records
        self._environ = environ
        self._state = settings.state_dir.resolve()
        self._sandbox = sandbox = processes.sandbox
        planned = {"gateway", "egress"} & set(manifest.plan.guards)
        self._relay = sandbox if planned and isinstance(sandbox, RelaysToGateway) else None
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
    def relay(self) -> tuple[str, int] | None:
        """The host and the port in the sandbox that lead to its door."""
        return self._relay.relay_address(self._site) if self._relay else None

    @property
    def is_confined(self) -> bool:
        """Whether the sandbox may not reach any host that it likes."""
        return reachable_hosts(self._sandbox) is not None

    async def install(self) -> None:
        """Lay out what the sandbox needs, before it is opened."""
        self._site.control.mkdir(exist_ok=True)
        if self._sandbox.isolated and (trusted := await asyncio.to_thread(certificates, self._environ())):
            self._processes.publish(_CERTIFICATES, trusted.encode())
        if self._relay:
            await self._relay.install_relay(self._site, self._state / "gateway")

    async def open_door(self, *, for_setup: bool) -> None:
        """Put the sandbox's egress list in force. Once that was the agent's, it is never widened again."""
        if self._relay is None:
            return
        narrowed, hosts = self._site.root / "setup-is-over", egress_of(self._sandbox)
        if not for_setup:
            narrowed.touch()
        if hosts is not None and isinstance(self._sandbox, EnforcesEgress) and not narrowed.exists():
            hosts += self._sandbox.setup_egress or ()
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
        """Have this worker process look after a door that an earlier one opened."""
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

    def variables(self) -> dict[str, str]:
        """What tells commands of their proxy, and of the certificates to trust."""
        direct = [self.relay[0]] if self.relay else []
        if self.relay and egress_of(self._sandbox) is not None:
            proxies = Proxies(urls=dict.fromkeys(("http", "https"), "http://{}:{}".format(*self.relay)))
            found = proxies.variables(*direct)
        else:
            proxies = Proxies.of(self._environ())
            found = proxies.variables(*direct) if self._can_reach(proxies) else {}
        if (self._site.control / _CERTIFICATES).exists():
            found |= dict.fromkeys(
                CERTIFICATE_VARIABLES, str(self._processes.root / "control" / _CERTIFICATES)
            )
        return found

    def _can_reach(self, proxies: Proxies) -> bool:
        """A container has a loopback of its own, where a proxy on the worker's is not."""
        own_loopback = isinstance(self._sandbox, HasNetworkMode) and self._sandbox.network != "host"
        return not (own_loopback and any(urlsplit(url).hostname in LOOPBACK for url in proxies.urls.values()))

    def end_tokens(self) -> None:
        for name in self.folder.names(Grant, f"{self._site.name}.*"):
            self.folder.delete(Grant, name)

    async def close(self) -> None:
        self.release()
        self.folder.delete(Door, self._site.name)
        await self._record_refusals()

    def release(self) -> None:
        """Stop looking after the door, which stays open."""
        self._attachment.release()

    async def _record_refusals(self) -> None:
        lines, first = [], self._recorded
        with suppress(FileNotFoundError):
            lines = self._refusals.read_bytes().split(b"\n")[first:-1]
        refusals = [read_recorded(Refusal, line) for line in lines]
        decisions = [
            events.Decided(
                policy="egress",
                subject=self._records.mask(refusal.host),
                decision="denied",
                by="egress",
                reason=refusal.reason,
            )
            for refusal in refusals
        ]
        await self._records.journal.append(f"egress-{self._site.name}", decisions, first)
        self._recorded = first + len(lines)
