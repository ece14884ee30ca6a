"""A scripted model on loopback, for testing agents through the real SDKs and CLIs without a key."""

from outpost_temporal.testing.script import Call, Fault, Reply, Script, Seen
from outpost_temporal.testing.server import ScriptedModel

__all__ = ["Call", "Fault", "Reply", "Script", "ScriptedModel", "Seen"]
