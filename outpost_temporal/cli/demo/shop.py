"""The demo's repository, and the scripted model that repairs it."""

import shlex
import time
from pathlib import Path

from outpost_temporal.domain.usage import Tokens
from outpost_temporal.testing import Call, Reply, Seen
from outpost_temporal.workspace.git import git

BRIEF = "The cart's test fails. Fix it."
STEER = "Also note the fix in CHANGELOG.md."
SLOW_COMMAND = "sh slow_tests.sh"

_CART = '''\
def total(prices, discount_percent=0):
    """The sum of the prices, less the discount."""
    return sum(prices) - discount_percent
'''
_TEST = """\
import unittest

from cart import total


class CartTest(unittest.TestCase):
    def test_discount_is_a_percentage(self):
        self.assertEqual(total([30, 20], discount_percent=10), 45)
"""
_SLOW_TESTS = """\
# Slow on purpose, and counts its runs: the demo kills the worker in the middle of one.
echo run >> {runs}
sleep 3
python3 -B -m unittest
"""
_FIX = {"path": "cart.py", "old_text": "- discount_percent", "new_text": "* (100 - discount_percent) / 100"}
_CHANGELOG = "# Changelog\n\n- A discount is now a percentage of the total, not a flat amount.\n"
_THINKING_S = 0.4


async def create(path: Path, runs: Path) -> None:
    """Each start of the slow command adds a line to `runs`."""
    path.mkdir()
    slow = _SLOW_TESTS.format(runs=shlex.quote(str(runs)))
    for name, text in {"cart.py": _CART, "test_cart.py": _TEST, "slow_tests.sh": slow}.items():
        (path / name).write_text(text, encoding="utf-8")
    await git(path, "init", "--quiet", "--initial-branch=main")
    own = {"user.name": "Outpost demo", "user.email": "demo@example.invalid", "commit.gpgsign": "false"}
    for key, value in own.items():
        await git(path, "config", key, value)
    await git(path, "add", "--force", ".")
    await git(path, "commit", "--quiet", "--message", "Add a cart")


def script(seen: Seen) -> Reply:
    text, calls = _next(seen)
    before = 900 + 250 * seen.step
    usage = Tokens(input=before + 250, cached=before if seen.step else 0, output=40 + 30 * len(calls))
    return Reply(text, calls, usage=usage, pause=lambda: time.sleep(_THINKING_S))


def _next(seen: Seen) -> tuple[str, list[Call]]:
    called = [name for kind, name in seen.timeline if kind == "call"]
    steered = any(STEER in prompt for prompt in seen.prompts)
    if seen.step == 0:
        return "I'll read the code first.", [Call("read_file", {"path": "cart.py"})]
    if seen.step == 1:
        return "The discount is taken as an amount, but it is a percentage.", [Call("edit_file", _FIX)]
    if seen.step == 2:
        return "Now the tests.", [Call("shell", {"command": SLOW_COMMAND})]
    if steered and "write_file" not in called:
        changelog = Call("write_file", {"path": "CHANGELOG.md", "content": _CHANGELOG})
        return "The tests pass. You asked for a changelog entry too, so I'll add one.", [changelog]
    if called.count("shell") == 1:
        commit = "git add -A && git commit -qm 'Apply the discount as a percentage'"
        return "Committing.", [Call("shell", {"command": commit})]
    return f"Fixed: the discount is now a percentage{', and the changelog says so' if steered else ''}.", []
