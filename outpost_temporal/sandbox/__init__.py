"""Where agents work: sandboxes, and the processes and files in them."""

from outpost_temporal.sandbox.protocol import Sandbox, SandboxGone, Site

__all__ = ["Sandbox", "SandboxGone", "Site"]
