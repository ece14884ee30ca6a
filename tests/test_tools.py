"""The built-in tools, and `@tool`."""

import base64
import io
import json
import re

import pytest
from PIL import Image

from outpost_temporal import Anthropic, Harness, OutpostError, ToolError, tool, tools
from outpost_temporal.testing import call_tool
from tests.rig.repo import BROKEN, FIXED, Repo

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
        ("search", {"pattern": r"a\nb"}, "cannot span lines"),
        ("search", {"pattern": "a", "path": "absent"}, "nothing was searched"),
        ("search", {"pattern": "a", "glob": "*.rs"}, "nothing was searched"),
        ("edit_file", {"path": "calc.py", "old_text": "a - b"}, "old_text and new_text"),
        ("shell", {}, "either a command"),
        ("shell", {"job": "../x"}, "no job"),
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


@pytest.mark.parametrize(
    ("files", "inputs", "found"),
    [
        ({"a.cfg": "port = 8080\n"}, {"pattern": r"port = \d+"}, "a.cfg:1:port = 8080"),
        ({"a.cfg": "port = 80\r\n"}, {"pattern": r"(?<=t = )[\d.]+?$"}, "a.cfg:1:port = 80"),
        ({"a.cfg": "\ufeffport\n"}, {"pattern": "^port"}, "a.cfg:1:port"),
        ({"a.cfg": "export\nport 1\n"}, {"pattern": r"\<port\> [[:digit:]]"}, "a.cfg:2:port 1"),
        ({"a.cfg": "q\\z\n"}, {"pattern": r"q[\]z"}, "a.cfg:1:q\\z"),
        ({"a.cfg": "ÉTÉ\n"}, {"pattern": "^ét.$", "ignore_case": True}, "a.cfg:1:ÉTÉ"),
        ({"s/a.ts": "hit", "b.js": "hit", "c.py": "hit"}, {"glob": "*.{ts,js}"}, "b.js:1:hit\ns/a.ts:1:hit"),
        ({"s/t/a.ts": "hit"}, {"path": "s", "glob": "s/**/*.ts"}, "s/t/a.ts:1:hit"),
        ({"a.ts": "hit", "b.js": "hit"}, {"glob": "!*.js"}, "a.ts:1:hit"),
        ({"app/[id]/a.ts": "hit"}, {"glob": "app/[id]/*.ts"}, "app/[id]/a.ts:1:hit"),
        ({"a.lock": "hit", ".gitattributes": "*.lock -diff"}, {}, "a.lock:1:hit"),
        ({"a:1\n--\nb": "hit"}, {}, "a:1\n--\nb:1:hit"),
        ({"a.bin": "\0hit"}, {}, "a.bin: a binary file that matches"),
        ({"out/a": "hit", ".gitignore": "out/"}, {"path": "out"}, "out/a:1:hit"),
        ({"out/a": "hit", ".git/info/exclude": "out/"}, {}, "No matches."),
        ({"a": "1\nhit\n3\n4\n5\nhit\n"}, {"context": 1}, "a-1-1\na:2:hit\na-3-3\n--\na-5-5\na:6:hit"),
    ],
)
async def test_search_finds_what_is_there(call, repo, files, inputs, found):
    for name, text in files.items():
        (repo.path / name).parent.mkdir(parents=True, exist_ok=True)
        (repo.path / name).write_bytes(text.encode())
    assert await call("search", **{"pattern": "hit"} | inputs) == found


async def test_search_looks_in_ignored_tracked_files_in_submodules_and_in_nested_repositories(
    call, repo, tmp_path
):
    repo.commit({"built.js": "hit\n"})
    repo.commit({".gitignore": "built.js\n"})
    for path in (tmp_path / "library", repo.path / "scaffold"):
        Repo(path).commit({"a": "hit\n"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(tmp_path / "library"))
    assert await call("search", pattern="hit") == "built.js:1:hit\nlibrary/a:1:hit\nscaffold/a:1:hit"
    assert await call("search", pattern="absent", path="scaffold", glob="a") == "No matches."
    assert await call("list_files", path="library", pattern="a") == "library/a"


async def test_search_shows_the_part_of_a_long_line_that_matches(call, repo):
    (repo.path / "min.js").write_text("é" * 9000 + "needle" + "x" * 9000)
    found = await call("search", pattern="needle")
    assert "éneedlex" in found and "of 18006; read_file has the rest" in found and len(found) < 600


@pytest.mark.parametrize(
    ("name", "inputs", "count"),
    [("search", {"pattern": "hit"}, 1200), ("list_files", {"path": "many"}, 1200)],
)
async def test_pages_of_matches_and_of_files_miss_nothing(call, repo, name, inputs, count):
    (repo.path / "many").mkdir()
    for number in range(count):
        (repo.path / f"many/{number}").write_text("hit")
    seen, offset = [], 1
    while offset:
        page = await call(name, **inputs, offset=int(offset))
        seen += re.findall(r"^many/(\d+)", page, re.M)
        offset = "".join(re.findall(r"go on with offset=(\d+)", page))
    assert sorted(map(int, seen)) == list(range(count))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "latin-1"])
async def test_a_file_that_is_not_utf_8_is_named_as_that_and_never_garbled(call, repo, encoding):
    (file := repo.path / "old.txt").write_bytes(data := "name = café\n".encode(encoding))
    for name, inputs in [
        ("write_file", {"content": "x"}),
        ("edit_file", {"old_text": "name", "new_text": "é"}),
    ]:
        with pytest.raises(ToolError, match="is not UTF-8"):
            await call(name, path="old.txt", **inputs)
    assert file.read_bytes() == data
    assert re.search(r"not UTF-8.*old\.txt", await call("search", pattern="café"), re.I)
    if encoding == "latin-1":
        assert "caf\\xe9\n[old.txt is not UTF-8" in await call("read_file", path="old.txt")
        await call("edit_file", path="old.txt", old_text="name", new_text="title")
        assert file.read_bytes() == b"title = caf\xe9\n"
    else:
        with pytest.raises(ToolError, match=f"it is in {encoding[:6].upper()}"):
            await call("read_file", path="old.txt")


async def test_write_file_keeps_crlf_and_a_bom_and_says_so(call, repo):
    said = await call("write_file", path="windows.txt", content="un\ndeux\n")
    assert (repo.path / "windows.txt").read_bytes() == "\ufeffun\r\ndeux\r\n".encode() and "CRLF" in said
    await call("write_file", path="calc.py", content="a\nb\n")
    assert (repo.path / "calc.py").read_bytes() == b"a\nb\n"


@pytest.mark.parametrize("old", ["def add(a, b):\n\treturn a - b", "  return a - c"])
async def test_an_edit_that_misses_shows_the_nearest_lines(call, old):
    with pytest.raises(ToolError, match="nearest") as caught:
        await call("edit_file", path="calc.py", old_text=old, new_text="")
    assert "\n2\t    return a - b" in str(caught.value)
    assert ("only in spaces" in str(caught.value)) == old.endswith("b")


async def test_several_edits_are_made_in_order_or_not_at_all(call, repo):
    edits = [{"old_text": "a - b", "new_text": "a * b"}, {"old_text": "*", "new_text": "+"}]
    with pytest.raises(ToolError, match="Edit 3 failed, so none was made"):
        await call("edit_file", path="calc.py", edits=[*edits, {"old_text": "absent", "new_text": ""}])
    assert (repo.path / "calc.py").read_text() == BROKEN
    await call("edit_file", path="calc.py", edits=edits)
    assert (repo.path / "calc.py").read_text() == FIXED


async def test_a_list_sent_as_a_string_of_json_is_understood_and_a_string_stays_one(call, repo):
    assert await call("git", command="log", arguments='["--format=%s", "-1"]') == "Add files\n"
    await call("write_file", path="list.json", content="[1,  2]")
    assert (repo.path / "list.json").read_text() == "[1,  2]"


async def test_an_image_is_scaled_to_what_every_vendor_takes_and_a_broken_one_is_refused(call, repo):
    Image.new("RGBA", (4000, 1000), "red").save(repo.path / "wide.png")
    result = await call("read_file", path="wide.png")
    (image,) = result.images
    assert "4000 by 1000" in result and Image.open(io.BytesIO(base64.b64decode(image.data))).size == (
        1568,
        392,
    )
    (repo.path / "cut.png").write_bytes((repo.path / "wide.png").read_bytes()[:200])
    with pytest.raises(ToolError, match="not a whole"):
        await call("read_file", path="cut.png")


def test_the_built_in_schemas_have_nothing_that_local_servers_drop():
    schemas = json.dumps([each.spec.schema for each in TOOLS.values()])
    assert not re.findall(r'"(\$ref|anyOf|title)"|null', schemas) and '"old_text"' in schemas


async def test_a_word_is_made_of_any_alphabets_letters(call, repo):
    (repo.path / "names.txt").write_text("größe = 1\nnaïve\n")
    assert await call("search", pattern=r"^\w+ =", path="names.txt") == "names.txt:1:größe = 1"
    assert await call("search", pattern=r"\bve\b", path="names.txt") == "No matches."


async def test_a_search_of_links_alone_is_an_error_and_of_an_empty_file_is_not(call, repo):
    (repo.path / "calc.link").symlink_to("calc.py")
    (repo.path / "calc.empty").touch()
    with pytest.raises(ToolError, match="nothing was searched"):
        await call("search", pattern="add", glob="*.link")
    assert await call("search", pattern="add", glob="*.empty") == "No matches."


async def test_each_place_in_a_file_of_mixed_line_endings_is_found_and_keeps_its_own(call, repo):
    (repo.path / "mixed").write_bytes(b"a\nb\na\r\nb\r\n")
    with pytest.raises(ToolError, match="occurs 2 times"):
        await call("edit_file", path="mixed", old_text="a\nb", new_text="c\nd")
    await call("edit_file", path="mixed", old_text="a\nb", new_text="c\nd", replace_all=True)
    assert (repo.path / "mixed").read_bytes() == b"c\nd\nc\r\nd\r\n"


async def test_an_edit_that_changes_nothing_is_an_error(call):
    with pytest.raises(ToolError, match="as it is"):
        await call("edit_file", path="windows.txt", old_text="one\r\n", new_text="one\n")


async def test_an_edit_never_splits_a_character_of_two_bytes(call, repo):
    (repo.path / "legacy").write_bytes(data := "表 a\\b\n".encode("shift_jis"))
    with pytest.raises(ToolError, match="inside one of its characters"):
        await call("edit_file", path="legacy", old_text="\\", new_text="/", replace_all=True)
    assert (repo.path / "legacy").read_bytes() == data
