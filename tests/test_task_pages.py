"""Type the commands of each task page into a shell, and compare what they print with the page.

In a `console` block:

- `$ ` begins a command. It takes in a here-document up to `EOF`. The lines that follow are its output.
- `<word>` in the output stands for any run of characters with no space, such as a hash or a port.
- What follows `[y/n] ` is typed as the answer.
- A command must exit with 0. One that only looks (`status`, `list`, `doctor`) is repeated until it matches,
  as a person would repeat it.

The pages' two example addresses are replaced by those of the test's own servers.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from outpost_temporal.domain.usage import Tokens
from outpost_temporal.testing import Call, Reply, ScriptedModel
from tests.rig.git_server import TOKEN, git_server
from tests.rig.repo import FIXED, Repo
from tests.rig.server import start_server
from tests.rig.shell import QUESTION, Shell
from tests.rig.terminal import Terminal
from tests.rig.waiting import until
from tests.rig.worker import ROOT

pytestmark = pytest.mark.needs("temporal")

_STEP = re.compile(r"^\$ (.*<<'EOF'\n(?s:.*?)^EOF|.*)\n((?:(?!\$ ).*\n)*)", re.M)
_ONLY_LOOKS = re.compile(r"outpost-temporal (status|list|doctor)\b")


def steps(page):
    """Each command of the page, with the output that the page gives for it."""
    blocks = re.findall(r"^```console\n(.*?)^```", page, re.S | re.M)
    assert blocks and all(block.startswith("$ ") for block in blocks)
    return [step for block in blocks for step in _STEP.findall(block)]


def matches(expected, printed):
    pattern = r"\S+".join(map(re.escape, re.split(r"<\w+>", expected)))
    return re.fullmatch(pattern, printed) is not None


async def check(shell, command, expected):
    answers = re.findall(f"{re.escape(QUESTION)}(.*)", expected)
    printed, code = await shell.run(command, answers)
    printed = re.sub(r"\AWaiting for the dispatch to end\..*\n", "", printed)  # It may have ended already.
    printed = re.sub(r"Waiting for the (clone|work) .*\n", "", printed)  # Only a slow machine says these.

    async def matches_by_now():
        nonlocal printed, code
        if not matches(expected, printed):
            printed, code = await shell.run(command)
        return matches(expected, printed)

    if _ONLY_LOOKS.match(command):
        with suppress(TimeoutError):
            await until(matches_by_now)
    assert matches(expected, printed), f"$ {command}\n{printed}\nBut the page has:\n{expected}"
    assert code == 0, f"`{command}` exited with {code}"


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "shop")


@pytest.fixture
async def follow(tmp_path, repo):
    """Follows a page, in `repo`, with a model that gives `replies` in order."""

    async def follow(name, replies, addresses=None, **variables):
        page = (ROOT / "docs" / name).read_text()
        for example, real in (addresses or {}).items():
            page = page.replace(example, real)
        with ScriptedModel(replies) as model:
            env = terminal.env | variables
            env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
            env |= {"ANTHROPIC_API_KEY": "dummy-key", "ANTHROPIC_BASE_URL": model.url}
            async with Shell(repo.path, env) as shell:
                for command, expected in steps(page):
                    await check(shell, command, expected)
        return model.requests

    async with Terminal(tmp_path, repo.path, tmp_path / "state") as terminal:
        del terminal.env["OUTPOST_STATE_DIR"]  # Like a new user, take the default, which is under HOME.
        yield follow


def says(text, tool=None, **inputs):
    return Reply(text, [Call(tool, inputs)] if tool else [], usage=Tokens(input=2000, output=100))


READ = says("I'll read the code first.", "read_file", path="calc.py")
EDIT = says("It subtracts.", "edit_file", path="calc.py", old_text="a - b", new_text="a + b")


async def test_the_page_on_a_first_dispatch_is_what_happens(follow, repo):
    commit = says("Now the test.", "shell", command="python3 test_calc.py && git commit -qam 'Fix add'")
    await follow("first-dispatch.md", [READ, EDIT, commit, says("Fixed: add now adds.")])
    assert (repo.path / "calc.py").read_text() == FIXED


async def test_the_page_on_steering_a_dispatch_is_what_happens(follow):
    endless = says("Now the slow tests.", "shell", command="sleep 3600")
    command = "echo 'Fix add.' > CHANGES && git add . && git commit -qm 'Add a changelog'"
    note = says("The fix is already in.", "shell", command=command)
    requests = await follow("steer-a-dispatch.md", [READ, EDIT, endless, note, says("I added CHANGES.")])
    assert "Leave the test as it is." in "".join(requests[0].prompts)


async def test_the_page_on_a_worker_for_a_team_is_what_happens(follow, repo, tmp_path):
    origin = tmp_path / "remotes/acme/shop.git"
    repo.git("clone", "--quiet", "--bare", ".", str(origin))
    with git_server(tmp_path / "remotes") as remotes:
        async with await start_server() as server:
            addresses = {
                "localhost:7233": server.client.service_client.config.target_host,
                "https://git.example.com": remotes.url,
            }
            await follow(
                "team-worker.md", [READ, EDIT, says("Fixed: add now adds.")], addresses, GIT_TOKEN=TOKEN
            )
    assert Repo(origin, create=False).show("outpost/fix-add", "calc.py") == FIXED


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("Commit 1a2b (x)\n", True),
        ("Commit  (x)\n", False),
        ("Commit 1a 2b (x)\n", False),
        ("Commit 1a2b x\n", False),
        ("Commit 1a2b (x)\nwarning\n", False),
    ],
)
def test_a_wildcard_stands_for_one_word_and_the_rest_is_exact(printed, same):
    assert matches("Commit <hash> (x)\n", printed) == same
