"""What agents have done, read from their events and written out for the agent that goes on from there."""

from collections import deque
from dataclasses import dataclass

from pydantic_core import to_json

from outpost_temporal.domain import events
from outpost_temporal.domain.text import cut, line, quoted

_MAX_ACTIONS, _MAX_FILES, _MAX_PLAN, _MAX_WORDS = 60, 100, 4000, 6000
_PLAN_TOOLS = ("update_plan", "TodoWrite")


@dataclass
class _Action:
    call_id: str | None
    summary: str
    outcome: str = "no result was recorded, so it may not have run or finished"


class Worklog:
    """The latest actions, files, plan and words of any number of events. Its text has a bounded size."""

    def __init__(self) -> None:
        self.plan = ""
        self.plan_record: str | None = None
        """The name in the store of the outcome that has the whole plan, if the built-in loop made it."""
        self._actions: deque[_Action] = deque(maxlen=_MAX_ACTIONS)
        self._count = 0
        self._files: dict[str, None] = {}
        self._words = ""

    def take(self, event: events.Event) -> None:
        match event:
            case events.Tool(name=name, subagent=None) if name in _PLAN_TOOLS:
                self.plan, self.plan_record = to_json(event.input).decode(), None
            case events.ToolResult(name="update_plan", subagent=None):
                self.plan_record = event.stored
            case events.Tool():
                self._add(_Action(event.call_id, line(f"{event.name} {to_json(event.input).decode()}", 300)))
            case events.ToolResult(call_id=str()):
                self._note_result(event)
            case events.Decided(policy="permission", decision="denied"):
                self._add(_Action(None, line(event.subject, 300), f"denied: {_end_of(event.reason or '')}"))
            case events.FileChange():
                self._files |= dict.fromkeys(line(path, 200) for path in event.paths)
            case events.Text(subagent=None) | events.Answer(subagent=None) if event.text.strip():
                self._words = event.text

    def _add(self, action: _Action) -> None:
        self._actions.append(action)
        self._count += 1

    def _note_result(self, result: events.ToolResult) -> None:
        for action in reversed(self._actions):
            if action.call_id == result.call_id:
                action.outcome = f"{'failed' if result.is_error else 'gave'} {_end_of(result.preview)}"
                return

    def __str__(self) -> str:
        """All that an agent or a tool wrote is in JSON strings, so none of it can pass for a line of ours."""
        files = list(self._files)[-_MAX_FILES:]
        sections = {
            f"Tool calls ({_share(len(self._actions), self._count)}), oldest first": [
                f"- {quoted(action.summary)}: {action.outcome}" for action in self._actions
            ],
            f"Files edited ({_share(len(files), len(self._files))}; commands may have changed others)": [
                f"- {quoted(path)}" for path in files
            ],
            "The latest plan": [quoted(cut(self.plan, _MAX_PLAN))] if self.plan else [],
            "The last words": [quoted(cut(self._words, _MAX_WORDS))] if self._words else [],
        }
        parts = ["\n".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]
        return "\n\n".join(parts) or "Nothing is recorded."


def _end_of(text: str) -> str:
    return quoted(text.strip() if len(text) <= 200 else f"…{text[-200:].rstrip()}")


def _share(shown: int, total: int) -> str:
    return f"all {total}" if shown == total else f"the last {shown} of {total}"
