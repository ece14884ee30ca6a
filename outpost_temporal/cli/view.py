"""A dispatch's events, as they appear on the terminal."""

from outpost_temporal.cli.terminal import say, show_json
from outpost_temporal.domain import events
from outpost_temporal.domain.text import line
from outpost_temporal.domain.usage import Usage

_INDENT = "  "
_RESULT_LINES = 3


class View:
    """`cursor` is that of the last event shown, and `closed` whether it was the dispatch's last."""

    def __init__(self, after: int = 0) -> None:
        self.cursor = after
        self.closed = False
        self._spent = Usage()
        self._streamed = False
        self._mid_line = False

    def show(self, event: events.Event) -> None:
        self._render(event)
        self.cursor, self.closed = event.cursor, isinstance(event, events.Closed)

    def note(self, text: str, style: str = "yellow") -> None:
        """Something on a line of its own."""
        if self._mid_line:
            say()
        self._mid_line = False
        say(text, style)

    def _render(self, event: events.Event) -> None:
        match event:
            case events.Step():
                self._streamed = False
                self.note(
                    f"\nStep {event.index}" + (f" [{line(event.subagent)}]" if event.subagent else ""), "bold"
                )
            case events.Compaction():
                self._detail(f"compacted to {event.messages} messages", "dim")
            case events.TextDelta():
                self._streamed = True
                self._stream(event.text)
            case events.Text():
                self._stream("\n" if self._streamed else f"{event.text}\n")
                self._streamed = False
            case events.Reasoning():
                self._detail(f"thought: {line(event.text, 200)}", "dim italic")
            case events.Discarded():
                self._streamed = False
                self._detail(f"attempt discarded: {line(event.reason, 500)}", "yellow")
            case events.Tool():
                self._detail(f"> {events.summary(event.name, event.input)}", "cyan")
            case events.ToolResult():
                self._result(event)
            case events.Spend():
                self._spent += Usage.of(event.model or "", event.tokens)
                self._detail(f"so far: {self._spent}", "dim")
            case events.Steered():
                self._detail(f"steer received: {line(event.text, 300)}", "magenta")
            case events.Stderr():
                self._detail(f"stderr: {line(event.text, 300)}", "dim")
            case events.Notice():
                self._detail(f"warning: {line(event.message, 500)}", "yellow")
            case events.Closed():
                self.note("")

    def _stream(self, text: str) -> None:
        """Indented, so that an agent's words cannot pass for the command's."""
        for at, piece in enumerate(text.replace("\r\n", "\n").split("\n")):
            if at:
                say()
                self._mid_line = False
            if piece:
                say(piece if self._mid_line else _INDENT + piece, end="")
                self._mid_line = True

    def _result(self, event: events.ToolResult) -> None:
        lines = [text for text in event.preview.splitlines() if text.strip()]
        if len(lines) > _RESULT_LINES + 1:
            lines = ["...", *lines[-_RESULT_LINES:]]
        for text in lines:
            self._detail(f"{_INDENT}{line(text)}", "red" if event.is_error else "dim")

    def _detail(self, text: str, style: str) -> None:
        self.note(_INDENT + text, style)


class JsonView(View):
    def _render(self, event: events.Event) -> None:
        show_json(event.model_dump(mode="json"))
