"""Where agents work: sandboxes, the processes in them, and the git workspace."""

from outpost_temporal.sandbox.protocol import Sandbox, SandboxGone, Site

__all__ = ["Sandbox", "SandboxGone", "Site"]
