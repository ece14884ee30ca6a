"""Make the manual's picture of the terminal, from a real `run` with the scripted model: `make picture`."""

import asyncio
import io
import re
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from outpost_temporal.domain.usage import Tokens
from outpost_temporal.testing import Call, Reply, ScriptedModel
from tests.rig.repo import Repo
from tests.rig.rig import MODEL
from tests.rig.terminal import Terminal
from tests.rig.waiting import Gate
from tests.rig.worker import write_config

COLUMNS = 88
WORDS = ("run", "Fix the failing test.", "--id", "fix-add", "--budget-usd", "0.25")
STEER = "Give it a docstring too."


def script(gate):
    """The model waits at `gate` in its second step, while the steer is typed."""
    steps = [
        {"step": "Run the test", "status": "in_progress"},
        {"step": "Fix the cause", "status": "pending"},
    ]
    edit = {"old_text": "    return a - b", "new_text": '    """The sum of a and b."""\n    return a + b'}
    replies = [
        ("", [Call("update_plan", {"steps": steps})]),
        ("", [Call("shell", {"command": "python3 test_calc.py 2>&1 | tail -1"})]),
        ("It subtracts.", [Call("edit_file", {"path": "calc.py", **edit})]),
        ("Fixed: add now adds, and has a docstring.", []),
    ]

    def reply(seen):
        if seen.step == 1:
            gate()
        return Reply(*replies[seen.step], usage=Tokens(input=3000 + 400 * seen.step, output=90))

    return reply


async def record(folder):
    """What the terminal was sent."""
    repo, gate = Repo(folder / "shop"), Gate()
    repo.commit({"test_calc.py": "from calc import add\n\nassert add(2, 3) == 5, f'got {add(2, 3)}'\n"})
    with ScriptedModel(script(gate)) as model:
        agent = {"provider": "anthropic", "model": MODEL, "base_url": model.url, "requires_approval": False}
        tables = {
            "repositories": {"shop": {"path": ".", "check": "python3 test_calc.py"}},
            "agents": {"coder": agent | {"tools": ["plan", "edit", "shell"]}},
        }
        write_config(repo.path / "outpost.toml", tables)
        repo.commit({}, "Add the config")
        async with Terminal(folder, repo.path, folder / "state") as terminal:
            del terminal.env["OUTPOST_STATE_DIR"]  # The default folder needs no flag in the hints.
            run = terminal.on_screen(*WORDS, columns=COLUMNS, ANTHROPIC_API_KEY="dummy-key")
            await run.says("Step 2")
            await run.says("type a line")
            run.type(f"{STEER}\n")
            await run.says("Steer sent")
            gate.open()
            return (await run.exits()).raw


def draw(screen):
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    command = " ".join(f'"{word}"' if " " in word else word for word in WORDS)
    console.print(Text(f"$ outpost-temporal {command}", "bold"))
    console.print(Text.from_ansi(screen.rstrip()))
    picture = console.export_svg(title="outpost-temporal", theme=MONOKAI, unique_id="terminal")
    # The picture loads nothing from elsewhere.
    return re.sub(r"@font-face \{.*?\}\s*", "", picture, flags=re.S)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        recorded = asyncio.run(record(Path(temporary).resolve()))
    if temporary in recorded:
        sys.exit(f"The run printed a path of this machine:\n{recorded}")
    Path(sys.argv[1]).write_text(draw(recorded))
