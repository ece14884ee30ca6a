"""The seven built-in tools, and `@tool`."""

import pytest

from outpost_temporal import Anthropic, Harness, OutpostError, ToolError, tool, tools
from outpost_temporal.testing import call_tool
from tests.rig.repo import Repo

TOOLS = {each.name: each for name in tools.__all__ for each in getattr(tools, name)}


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "outside").write_text("private")
    repo = Repo(tmp_path / "shop")
    repo.commit({"docs/é t.md": "Add things\n", "windows.txt": "\ufeffone\r\ntwo\r\n", "image": b"\0\1"})
    (repo.path / "escape").symlink_to(tmp_path)
    (repo.path / ".env").write_text("add")
    return repo


@pytest.fixture
def call(repo):
    return lambda name, **inputs: call_tool(TOOLS[name], inputs, workspace=repo.path)


async def test_read_file_numbers_lines_and_pages(call):
    assert await call("read_file", path="windows.txt") == "1\tone\n2\ttwo"
    assert (
        await call("read_file", path="calc.py", limit=1)
        == "1\tdef add(a, b):\n[1 more lines; go on with offset=2]"
    )
    assert await call("read_file", path="calc.py", offset=9) == "calc.py has 2 lines."


async def test_list_files_and_search_see_new_files_but_not_ignored_or_deleted_ones(call, repo):
    (repo.path / "test_calc.py").rename(repo.path / "docs/new.py")
    assert await call("list_files", pattern="*.py") == "calc.py\ndocs/new.py"
    assert await call("list_files", path="docs") == "docs/new.py\ndocs/é t.md"
    assert await call("search", pattern="^add", ignore_case=True) == "docs/é t.md:1:Add things"
    assert (
        await call("search", pattern="add\\(", path="docs", glob="*.py")
        == "docs/new.py:3:assert add(2, 3) == 5"
    )
    assert await call("search", pattern="--version") == "No matches."


async def test_edit_file_keeps_line_endings_the_bom_and_the_mode(call, repo):
    (repo.path / "windows.txt").chmod(0o755)
    await call("edit_file", path="windows.txt", old_text="one\ntwo", new_text="un\ndeux\nété")
    assert (repo.path / "windows.txt").read_bytes() == "\ufeffun\r\ndeux\r\nété\r\n".encode()
    assert (repo.path / "windows.txt").stat().st_mode & 0o777 == 0o755
    assert "3 places" in await call("edit_file", path="calc.py", old_text="a", new_text="x", replace_all=True)


async def test_git_reads_history(call):
    assert await call("git", command="log", arguments=["--format=%s", "-1"]) == "Add files\n"


@pytest.mark.parametrize(
    ("name", "inputs", "complaint"),
    [
        ("read_file", {"path": "../outside"}, "outside the workspace"),
        ("read_file", {"path": "/etc/hostname"}, "outside the workspace"),
        ("read_file", {"path": "escape/outside"}, "outside the workspace"),
        ("read_file", {"path": "a\0b"}, "outside the workspace"),
        ("read_file", {"path": "image"}, "binary"),
        ("read_file", {"path": "docs"}, "not a file"),
        ("read_file", {"path": "absent"}, "No such file"),
        ("read_file", {"path": "calc.py", "offset": 0}, "offset"),
        ("write_file", {"path": "escape/new", "content": ""}, "outside the workspace"),
        ("write_file", {"path": ".git/config", "content": ""}, "git itself"),
        ("write_file", {"path": "docs", "content": ""}, "directory"),
        ("edit_file", {"path": "calc.py", "old_text": "a", "new_text": ""}, "3 times"),
        ("edit_file", {"path": "calc.py", "old_text": "zzz", "new_text": ""}, "not in calc.py"),
        ("list_files", {"path": ".."}, "outside the workspace"),
        ("search", {"pattern": "("}, "Exit status 128"),
        ("git", {"command": "push"}, "command"),
        ("git", {"command": "diff", "arguments": ["--outp=../written"]}, "not allowed"),
        ("git", {"command": "diff", "arguments": ["calc.py", "../outside"]}, "outside the workspace"),
        ("shell", {"command": "echo oops >&2; exit 2"}, "oops\nExit status 2"),
    ],
)
async def test_a_bad_call_is_refused_in_words_for_the_model(call, name, inputs, complaint):
    with pytest.raises(ToolError, match=complaint):
        await call(name, **inputs)


async def test_a_tool_takes_its_schema_from_its_signature():
    @tool
    def count(schema: list[int], copy: int = 2) -> int:
        """Count things."""
        return len(schema) * copy

    assert (count.spec.description, count.spec.schema["required"]) == ("Count things.", ["schema"])
    assert await call_tool(count, {"schema": [1, 2]}) == "4"


def untyped(anything): ...


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: tool(untyped), "with a type"),
        (lambda: tool(timeout_s=float("nan")), "timeout_s"),
        (lambda: tool(lambda: None), "letters"),
        (lambda: Harness(Anthropic(), tools=[untyped]), "@tool"),
        (lambda: Harness(Anthropic(), tools=[tools.git, tool(name="git")(lambda: None)]), "Two tools"),
    ],
)
def test_a_malformed_tool_is_refused_at_once(mistake, complaint):
    with pytest.raises(OutpostError, match=complaint):
        mistake()
