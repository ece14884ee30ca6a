"""For testing agents and tools without a key: a scripted model that real SDKs and CLIs can talk to."""

from outpost_temporal.testing.adapters import check_adapter, check_protocol
from outpost_temporal.testing.sandboxes import check_sandbox
from outpost_temporal.testing.script import Call, Fault, Format, Reply, Script, Seen, Stop
from outpost_temporal.testing.server import ScriptedModel
from outpost_temporal.testing.tools import call_tool

__all__ = [
    "Call",
    "Fault",
    "Format",
    "Reply",
    "Script",
    "ScriptedModel",
    "Seen",
    "Stop",
    "call_tool",
    "check_adapter",
    "check_protocol",
    "check_sandbox",
]
