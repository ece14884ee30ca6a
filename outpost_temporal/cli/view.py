"""A dispatch's events, as they appear on the terminal."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from rich.console import Console

from outpost_temporal.cli.layout import Layout
from outpost_temporal.cli.terminal import show_json, stderr
from outpost_temporal.domain import diffs, events
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.plan_steps import PlanStep
from outpost_temporal.domain.terminal_text import as_shown
from outpost_temporal.domain.text import line
from outpost_temporal.domain.usage import Usage

_OUTER, _INNER = 2, 4
_COMMAND_LINES, _OUTPUT_LINES, _RESULT_LINES, _DIFF_LINES, _PLAN_LINES = 6, 6, 3, 30, 25
_SIGN_OF_LIFE = timedelta(seconds=10)
"""How often a command that still runs has its latest line shown."""
_GAP = re.compile(r"\n\[… \d+ characters cut[^\n]* …\]\n")
_EDITORS = ("edit_file", "write_file", "Edit", "Write")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan dim"}
_PLAN_STYLES = {"completed": "dim", "in_progress": "bold"}


class View:
    """`cursor` is that of the last event shown, and `closed` whether it was the dispatch's last.

    A `whole` view, which is for reading afterwards, does not shorten commands, diffs or steers.
    """

    def __init__(self, after: int = 0, *, console: Console = stderr, whole: bool = False) -> None:
        self._layout = Layout(console)
        self._whole = whole
        self._id: str | None = None
        self._start(after)

    def _start(self, after: int) -> None:
        self.cursor = after
        self.closed = False
        self.budget = Budget()
        self._from_the_start = after == 0
        self._spent = Usage()
        self._streamed = False
        self._said = ""
        self._calls: dict[str | None, events.Tool] = {}
        """The calls that have no result yet."""
        self._heard: dict[str | None, datetime] = {}
        """When something was last shown of each."""
        self._explained: set[str | None] = set()
        """The calls whose diff or plan says all that their result would."""
        self._latest_call: str | None = None

    def turn_to(self, id: str) -> None:
        """Get ready for a dispatch, which need not be the first that this view shows."""
        if self.closed or self._id not in (None, id):
            self._start(0)
        self._id = id

    def show(self, event: events.Event) -> None:
        self._render(event)
        self.cursor, self.closed = event.cursor, isinstance(event, events.Closed)

    def note(self, text: str, style: str = "yellow") -> None:
        """Something on a line of its own."""
        self._layout.note(text, style)

    def brief(self, text: str) -> None:
        self.note("Brief", "bold")
        self._layout.wrapped(_OUTER, text.strip())

    def finish(self) -> None:
        """End a reply that is still streaming."""
        self._layout.end_line()

    def _render(self, event: events.Event) -> None:
        match event:
            case events.Step():
                self._streamed = False
                self.note("")
                self._layout.clipped(0, f"Step {event.index}{_by(event)}", "bold")
            case events.Compaction():
                self._detail(f"compacted to {event.messages} messages", "dim")
            case events.TextDelta():
                self._streamed = True
                self._layout.stream(_OUTER, event.text)
            case events.Text():
                self._text(event.text)
            case events.Answer() if event.text.strip() != self._said:  # Some CLIs say it nowhere else.
                self._text(event.text)
            case events.Reasoning():
                self._detail(f"thought: {line(event.text, 200)}", "dim italic")
            case events.Discarded():
                self._streamed = False
                self._detail(f"attempt discarded: {line(event.reason, 500)}", "yellow")
            case events.Tool():
                self._call(event)
            case events.ToolOutput():
                self._sign_of_life(event)
            case events.FileChange():
                self._change(event)
            case events.ToolResult():
                self._result(event)
            case events.Spend():
                self._spend(event)
            case events.Steered():
                text = event.text.strip() if self._whole else line(event.text, 300)
                self._detail(f"steer received: {text}", "magenta")
            case events.Stderr():
                self._detail(f"stderr: {line(event.text, 300)}", "dim")
            case events.Notice():
                self._detail(f"warning: {line(event.message, 500)}", "yellow")
            case events.Failed() | events.Quota():
                self._detail(f"{event.kind}: {line(event.message, 500)}", "red")
            case events.Closed():
                self.note("")

    def _text(self, text: str) -> None:
        if not self._streamed:
            self._layout.stream(_OUTER, text)
        self._layout.end_line()
        self._streamed, self._said = False, text.strip()

    def _call(self, call: events.Tool) -> None:
        self._calls[call.call_id], self._latest_call = call, call.call_id
        if call.at:
            self._heard[call.call_id] = call.at
        if steps := list(_todos(call)):
            self._plan(call, steps)
        elif call.name != "update_plan":  # Its result has the plan.
            self._layout.wrapped(_OUTER, self._described(call), "cyan", label="> ")

    def _described(self, call: events.Tool) -> str:
        match call.input:
            case {"command": str(command)} if command.strip():
                lines = command.strip().splitlines()
                if not self._whole:
                    more = ["…"] if len(lines) > _COMMAND_LINES else []
                    lines = [text[:500] + "…" * (len(text) > 500) for text in lines[:_COMMAND_LINES]] + more
                return f"{line(call.name)}: " + "\n".join(lines)
            case {"path": str(path)} | {"file_path": str(path)} if call.name in _EDITORS:
                return f"{call.name}: {line(path, 500)}"
        return events.summary(call.name, call.input)

    def _return_to(self, id: str | None) -> None:
        """Calls run side by side, so name the one that the next lines belong to."""
        if id != self._latest_call and (call := self._calls.get(id)):
            self._layout.clipped(_OUTER, f"< {self._described(call)}", "cyan dim")
        self._latest_call = id

    def _sign_of_life(self, output: events.ToolOutput) -> None:
        if self._whole or not output.at:
            return
        if output.at - self._heard.setdefault(output.call_id, output.at) >= _SIGN_OF_LIFE:
            self._heard[output.call_id] = output.at
            self._return_to(output.call_id)
            for text in _lines(output.text)[-1:]:
                self._layout.clipped(_INNER, f"running: {text}", "dim")

    def _change(self, change: events.FileChange) -> None:
        self._return_to(change.call_id)
        lines = change.diff.removesuffix("\n").split("\n") if change.diff else []
        if change.call_id in self._calls and len(change.paths) == 1:
            lines = lines[1:]  # The call has named the file.
        elif not lines:
            lines = [diffs.HEADER + path for path in change.paths]
        if lines:
            self._explained.add(change.call_id)
        shown = lines if self._whole else lines[:_DIFF_LINES]
        for text in shown:
            if text.startswith(diffs.HEADER):
                path = line(text.removeprefix(diffs.HEADER), 500)
                self._layout.wrapped(_INNER, path, "cyan", label="changed ")
            else:
                self._layout.clipped(_INNER, text.removesuffix("\r"), _DIFF_STYLES.get(text[:1], "dim"))
        if len(shown) < len(lines):
            self._layout.clipped(_INNER, "… the diff goes on", "dim")

    def _result(self, result: events.ToolResult) -> None:
        id = result.call_id
        if result.plan:
            self._plan(result, result.plan)
        if (result.is_error or id not in self._explained) and (lines := self._end_of(result)):
            self._return_to(id)
            for text in lines:
                self._layout.clipped(_INNER, text, "red" if result.is_error else "dim")
        self._calls.pop(id, None)
        self._heard.pop(id, None)
        self._explained.discard(id)

    def _end_of(self, result: events.ToolResult) -> list[str]:
        call = self._calls.get(result.call_id)
        is_command = call is not None and isinstance(call.input, dict) and "command" in call.input
        most = _OUTPUT_LINES if is_command or result.is_error else _RESULT_LINES
        *before, end = _GAP.split(result.preview)
        lines = _lines(end)
        return ["…", *lines[-most:]] if before or len(lines) > most + 1 else lines

    def _plan(self, event: events.Tool | events.ToolResult, steps: Iterable[PlanStep]) -> None:
        self._explained.add(event.call_id)
        self._latest_call = event.call_id
        self._detail(f"Plan{_by(event)}", "bold")
        for step in steps:
            style = _PLAN_STYLES.get(step.status, "")
            self._layout.wrapped(_INNER, line(step.step, 200), style, label=f"{step.box} ")

    def _spend(self, spend: events.Spend) -> None:
        self._spent += Usage.of(spend.model or "", spend.tokens)
        if not self._from_the_start:
            self._detail(f"since the cursor: {self._spent}", "dim")
            return
        shares = {name: self._spent.towards(name) / bound for name, bound in self.budget.bounds.items()}
        if self._spent.usd is None:
            shares.pop("usd", None)
        if not shares:
            self._detail(f"so far: {self._spent}", "dim")
            return
        name = max(shares, key=shares.__getitem__)
        bound = self.budget.bounds[name]
        limit = f"${bound:g}" if name == "usd" else f"{bound:,} {name} tokens"
        style = "yellow" if shares[name] >= 0.8 else "dim"
        self._detail(f"so far: {self._spent} ({shares[name]:.0%} of {limit})", style)

    def _detail(self, text: str, style: str) -> None:
        self._layout.wrapped(_OUTER, text, style)


class JsonView(View):
    def brief(self, text: str) -> None:
        show_json({"kind": "brief", "text": text})

    def _render(self, event: events.Event) -> None:
        show_json(event.model_dump(mode="json"))


def _by(event: events.Event) -> str:
    return f" [{line(event.subagent)}]" if event.subagent else ""


def _lines(output: str) -> list[str]:
    return [text for text in as_shown(output).split("\n") if text.strip()]


def _todos(call: events.Tool) -> Iterator[PlanStep]:
    """The plan of a CLI that keeps one with a tool."""
    todos = call.input.get("todos") if isinstance(call.input, dict) else None
    for todo in todos[:_PLAN_LINES] if isinstance(todos, list) else ():
        match todo:
            case {"content": str(step), "status": "pending" | "in_progress" | "completed" as status}:
                yield PlanStep.model_validate({"step": step, "status": status})
