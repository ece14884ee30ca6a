"""How a dispatch's commands reach the network: by the worker's proxy, or through the gateway."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import urlsplit

from outpost_temporal.domain import events
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.gateway.records import Refusal
from outpost_temporal.host.manifest import Manifest
from outpost_temporal.host.records import Records
from outpost_temporal.host.settings import Settings
from outpost_temporal.network import CERTIFICATE_VARIABLES, LOOPBACK, Proxies, certificates
from outpost_temporal.sandbox.capabilities import EnforcesEgress, HasNetworkMode, egress_of, reachable_hosts
from outpost_temporal.sandbox.processes import Processes

_CERTIFICATES = "certificates.pem"


class Networking(ABC):
    """A sandbox's door is its own way into the gateway, where its egress list is kept."""

    def __init__(
        self,
        manifest: Manifest,
        processes: Processes,
        records: Records,
        settings: Settings,
        environ: Callable[[], Mapping[str, str]],
    ) -> None:
        """`environ` gives the variables of the worker, or of the terminal that the agent came from."""
        self._processes, self._site, self._sandbox = processes, processes.site, processes.sandbox
        self._records = records
        self._environ = environ
        self._needs_gateway = bool({"gateway", "egress"} & set(manifest.plan.guards))
        self._setup_mark = self._site.root / "setup-is-over"

    @property
    @abstractmethod
    def gateway(self) -> tuple[str, int] | None:
        """The host and the port in the sandbox that lead to its door, if it has one."""

    @property
    @abstractmethod
    def _proxy_url(self) -> str: ...

    @abstractmethod
    async def _open_door(self, hosts: tuple[str, ...] | None) -> None: ...

    @abstractmethod
    async def keep_door(self) -> None:
        """Have this worker process look after a door that an earlier one opened."""

    @abstractmethod
    async def end_tokens(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def release(self) -> None:
        """Stop looking after the door, which stays open."""

    @property
    def is_confined(self) -> bool:
        """Whether the sandbox may not reach any host that it likes."""
        return reachable_hosts(self._sandbox) is not None

    @property
    def setup_is_over(self) -> bool:
        return self._setup_mark.exists()

    async def install(self) -> None:
        """Lay out what the sandbox needs, before any command runs."""
        self._site.control.mkdir(exist_ok=True)
        if self._sandbox.isolated and (trusted := await asyncio.to_thread(certificates, self._environ())):
            self._processes.publish(_CERTIFICATES, trusted.encode())

    async def open_door(self, *, for_setup: bool) -> None:
        """Put the sandbox's egress list in force. Once that was the agent's, it is never widened again."""
        hosts = egress_of(self._sandbox)
        if not for_setup:
            self._setup_mark.touch()
        if hosts is not None and isinstance(self._sandbox, EnforcesEgress) and not self.setup_is_over:
            hosts += self._sandbox.setup_egress or ()
        if self.gateway:
            await self._open_door(hosts)

    def variables(self) -> dict[str, str]:
        """What tells commands of their proxy, and of the certificates to trust."""
        direct = [self.gateway[0]] if self.gateway else []
        if self.gateway and egress_of(self._sandbox) is not None:
            found = Proxies(urls=dict.fromkeys(("http", "https"), self._proxy_url)).variables(*direct)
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
        own_loopback = self._processes.remote or (
            isinstance(self._sandbox, HasNetworkMode) and self._sandbox.network != "host"
        )
        return not (own_loopback and any(urlsplit(url).hostname in LOOPBACK for url in proxies.urls.values()))

    async def _journal_refusals(self, source: str, lines: Iterable[bytes], first: int = 0) -> None:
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
        await self._records.journal.append(f"egress-{source}", decisions, first)
