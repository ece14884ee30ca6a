"""Where agents work: sandboxes, and the processes and files in them."""

from typing import TYPE_CHECKING

from outpost_temporal.lazy import import_on_use

if TYPE_CHECKING:
    from outpost_temporal.sandbox.access import SandboxAccess
    from outpost_temporal.sandbox.docker import Mount
    from outpost_temporal.sandbox.output import Completed
    from outpost_temporal.sandbox.protocol import RemoteSandbox, Sandbox, SandboxGone, Site

__all__ = ["Completed", "Mount", "RemoteSandbox", "Sandbox", "SandboxAccess", "SandboxGone", "Site"]

if not TYPE_CHECKING:
    __getattr__ = import_on_use(__name__)
