"""Any agent that speaks the Agent Client Protocol (ACP) on stdin and stdout."""

from collections.abc import Iterable
from typing import ClassVar, Self

from outpost_temporal.adapters.acp_dialect import Dialect
from outpost_temporal.adapters.acp_session import NOT_LOADED, Session, opening
from outpost_temporal.adapters.asking import Oversight
from outpost_temporal.adapters.contract import Adapter, Command, LiveInput, Turn, decode
from outpost_temporal.domain import events
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Model

_UPDATES = (
    "agent_message_chunk",
    "agent_thought_chunk",
    "user_message_chunk",
    "tool_call",
    "tool_call_update",
    "plan",
    "available_commands_update",
    "current_mode_update",
    "config_option_update",
    "session_info_update",
    "usage_update",
)


class Acp(Adapter):
    """Runs `binary` with `args`. A preset is a subclass that also knows how to configure its agent."""

    resumable = requires_finished = requires_answer = True
    oversight: ClassVar[Oversight] = Oversight()
    executable: ClassVar[str | None] = None
    """What to run if there is no `binary`."""
    _dialect: ClassVar[Dialect] = Dialect()

    def bind(self, model: Model | None) -> Self:
        if not (self.executable or self.options.binary):
            raise OutpostError("configuration", "An ACP agent has no `binary`. Name the program to run.")
        if self.options.base_url and self.api is None:
            raise OutpostError(
                "configuration",
                "ACP has no way to pass on a base_url. Use the agent's own `args` or `variables`.",
            )
        return super().bind(model)

    def request(self, turn: Turn) -> Command:
        return self.command([], {})

    def command(self, arguments: list[str], environment: dict[str, str]) -> Command:
        """For a preset's `request`: its program, with the protocol's first message."""
        return Command(self.executable or str(self.options.binary), arguments, opening(), environment)

    def live_input(self, turn: Turn) -> LiveInput:
        return Session(turn, self._dialect, self.oversight.seen if self.options.permissions else None)

    def events(self, line: str) -> Iterable[events.Event]:
        """None, since no line of ACP can be read alone: the past is replayed in the same words as the present."""
        return ()

    def is_routine(self, line: str) -> bool:
        match decode(line):
            case {"method": "session/update", "params": {"update": {"sessionUpdate": kind}}}:
                return kind in _UPDATES
            case {"id": _, "result": _} | {"id": _, "error": _}:
                return True
        return False

    def lost_conversation(self, text: str) -> bool:
        return text.startswith(NOT_LOADED)

    def obeys_repository(self, turn: Turn) -> bool:
        """Whether the repository's own settings may apply. They could allow calls, so permissions rule them out."""
        return turn.trust_settings and not self.options.permissions

    def forbidden_paths(self, turn: Turn) -> tuple[str, ...]:
        if not turn.trust_settings and self.executable is None:
            raise OutpostError(
                "configuration",
                "The repository has trust_settings = false, and ACP has no way to make an agent ignore its "
                "settings files. Use a preset, or another agent.",
            )
        return ()
