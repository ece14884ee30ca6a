"""What a sandbox may offer beyond the `Sandbox` protocol. It has a capability by having the members.

Callers test for these and never for a class, so a user's sandbox can have any of them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from outpost_temporal.sandbox.protocol import Site


@runtime_checkable
class DiscardsWorkspace(Protocol):
    async def discard_workspace(self, site: Site) -> None:
        """Called before `close`, once the work is saved. It may delete the workspace's files, if that is faster."""


@runtime_checkable
class SweepsLeftovers(Protocol):
    async def sweep(self, folder: Path, exists: Callable[[str], object]) -> None:
        """Free what belongs to sites under `folder` whose name `exists` no longer knows.

        It is called on one object of each class, so it must cover what the others opened too.
        """


@runtime_checkable
class HasNetworkMode(Protocol):
    @property
    def network(self) -> str:
        """The word "none", if nothing in the sandbox can reach a network."""


@runtime_checkable
class NeedsService(Protocol):
    """A sandbox that depends on a service, such as a container engine. `doctor` checks that first."""

    @property
    def service(self) -> str:
        """The service's name, as `doctor` prints it."""

    @property
    def description(self) -> str:
        """What runs in the service, such as an image's name."""

    async def check_service(self) -> str:
        """Return the service's version, or raise `OutpostError` with the remedy."""


@runtime_checkable
class IdentifiesImage(Protocol):
    """A sandbox in which a `setup` can be reused. Every site has the same `root`, and HOME is its `home` folder."""

    async def image_id(self, site: Site) -> str:
        """What the site's open sandbox was made from. Unlike a tag, it changes whenever the content does."""


@runtime_checkable
class SharesLoopback(Protocol):
    @property
    def shares_loopback(self) -> bool:
        """Whether 127.0.0.1 in the sandbox is the worker's, so that a CLI can reach the gateway there."""


@runtime_checkable
class RelaysToGateway(Protocol):
    """A sandbox in which a port leads to `Site.gateway_socket`."""

    @property
    def can_relay(self) -> bool:
        """Whether that works on this machine."""

    def relay_address(self, site: Site) -> tuple[str, int]:
        """The host and the port, as a process in the sandbox reaches them."""

    async def install_relay(self, site: Site, cache: Path) -> None:
        """Called before `open`, for a dispatch that needs the gateway. `cache` is a folder that lasts."""


@runtime_checkable
class EnforcesEgress(Protocol):
    """A sandbox that, if it has a list, can reach nothing but the gateway."""

    @property
    def egress(self) -> tuple[str, ...] | None: ...

    @property
    def setup_egress(self) -> tuple[str, ...] | None: ...


@runtime_checkable
class ReachesSharedGateway(Protocol):
    """A remote sandbox from which a gateway of the whole fleet can be reached: see `outpost-temporal gateway`."""

    @property
    def gateway(self) -> str | None:
        """Its `HOST:PORT`, as a process in the sandbox reaches it."""


@runtime_checkable
class FiltersPorts(Protocol):
    """A remote sandbox that can have `egress`. Outpost tests that the filter works before it relies on it."""

    async def allow_port(self, site: Site, port: int, *, allowed: bool) -> None:
        """Once any port of the gateway is allowed, the sandbox can reach nothing but those that are."""


class GatewayAddress(NamedTuple):
    host: str
    port: int

    @property
    def netloc(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def gateway_address(sandbox: object) -> GatewayAddress | None:
    if not (isinstance(sandbox, ReachesSharedGateway) and sandbox.gateway):
        return None
    host, _, port = sandbox.gateway.rpartition(":")
    return GatewayAddress(host.strip("[]"), int(port))


def egress_of(sandbox: object) -> tuple[str, ...] | None:
    return sandbox.egress if isinstance(sandbox, EnforcesEgress) else None


def reachable_hosts(sandbox: object) -> tuple[str, ...] | None:
    """Its egress list, which is empty if it has no network. None if it may reach any host."""
    hosts = egress_of(sandbox)
    offline = isinstance(sandbox, HasNetworkMode) and sandbox.network == "none"
    return () if hosts is None and offline else hosts
