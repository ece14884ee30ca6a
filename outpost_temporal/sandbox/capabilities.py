"""What a sandbox may offer beyond the `Sandbox` protocol. It has a capability by having the members.

Callers test for these and never for a class, so a user's sandbox can have any of them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, runtime_checkable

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
