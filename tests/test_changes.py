"""What a dispatch changed: the result's `files`, and the diffs in its events."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outpost_temporal import ClaudeCode, Codex, Repository
from outpost_temporal.adapters.acp_dialect import Dialect
from outpost_temporal.adapters.acp_tools import ToolCalls
from outpost_temporal.domain import diffs
from outpost_temporal.types import ChangedFile
from tests.rig.rig import DONE, calls, shell
from tests.rig.worker import ROOT


async def test_files_counts_lines_and_knows_renames_binaries_and_odd_names(rig):
    await rig.serve()
    command = (
        r"mv test_calc.py 'tést calc.py'; echo '# More' >> calc.py; rm .gitignore; printf '\0\1' > blob; "
        r"""seq 3 > "$(printf 'a\tb\nc')"; seq 2 > "$(printf 'caf\351')" """
    )
    result = await rig.run([shell(command), DONE])

    assert result.files == (
        ChangedFile(path=".gitignore", added=0, removed=2),
        ChangedFile(path="a\tb\nc", added=3, removed=0),
        ChangedFile(path="blob", added=0, removed=0, binary=True),
        ChangedFile(path="caf\\xe9", added=2, removed=0),
        ChangedFile(path="calc.py", added=1, removed=0),
        ChangedFile(path="tést calc.py", added=0, removed=0, renamed_from="test_calc.py"),
    )
    many = await rig.run([shell("for n in $(seq 205); do echo $n > file-$n; done"), DONE])
    assert (len(many.files), many.more_files, result.more_files) == (200, 5, 0)


async def test_files_has_every_round_and_nothing_that_a_merge_took_in(rig):
    latch = rig.latch()
    rig.repo.git("branch", "shared")
    await rig.serve(repository=Repository(path=rig.repo.path, check="test -e second", check_rounds=1))
    script = [shell(f"echo 1 > first; {latch.command}"), DONE, shell("echo 2 > second"), DONE]
    run = await rig.start(script, branch={"name": "shared", "on_conflict": "merge"})
    await latch.reached()
    rig.repo.git("branch", "--force", "shared", rig.repo.commit({"theirs": "x\n"}))
    latch.open()

    assert [file.path for file in (await run.result()).files] == ["first", "second"]
    assert "theirs" in rig.repo.files("shared")


async def test_no_diff_or_file_name_shows_a_secret(rig, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", secret := "hunter2-hunter2-hunter2")
    await rig.serve(rig.agent(env=["SHOP_KEY"]))
    edit = ("edit_file", {"path": "keys", "old_text": "old", "new_text": "new"})
    run = await rig.start(
        [shell("printf '%s\\r\\nold\\r\\n' $SHOP_KEY > keys; touch $SHOP_KEY"), calls(edit), DONE]
    )

    (diff,) = [event.diff async for event in run.events() if event.kind == "file-change"]
    files = (await run.result()).files
    assert diff.endswith("SHOP_KEY]\n-old\n+new\n") and len(files) == 2
    assert secret not in f"{diff}{files}"


LINES = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "-- é\n"]), max_size=25).map("".join)


@settings(max_examples=60)
@given(LINES, LINES)
def test_git_makes_the_new_text_of_the_old_one_and_its_diff(tmp_path_factory, old, new):
    (file := tmp_path_factory.mktemp("diff") / "file").write_text(old)
    if hunks := diffs.of_texts("file", old, new).removeprefix("diff file\n"):
        patch = f"--- a/file\n+++ b/file\n{hunks}".encode()
        subprocess.run(["git", "apply", "--whitespace=nowarn"], cwd=file.parent, input=patch, check=True)
    assert file.read_text() == new


def test_a_diff_is_bounded_and_numbers_its_lines_as_the_file_does():
    old = "".join(f"{number}\n" for number in range(1, 50_001))
    assert "@@ -29998,5 +29998,5 @@" in diffs.of_texts("f", old, old.replace("\n30000\n", "\nx\n"))
    whole = diffs.of_texts("f", old, old.replace("\n", " \n")).splitlines()
    assert (len(whole), whole[-1]) == (202, "\\ 99,801 more lines")
    assert diffs.of_texts("f", "", "\0") == ""


@pytest.mark.parametrize(
    ("adapter", "recording", "ends"),
    [
        (ClaudeCode, "claude-edit", ["@@ -0,0 +1,1 @@\n+new\n", "@@ -1,1 +1,1 @@\n-hello\n+bye\n"]),
        (Codex, "codex-app-server-edit-reasoning", ["@@ -1 +1 @@\n-hello\n+bye\n"]),
    ],
)
def test_a_clis_recorded_edits_have_diffs(adapter, recording, ends):
    lines = (ROOT / f"tests/recordings/{recording}.jsonl").read_text().splitlines()
    changes = [event for text in lines for event in adapter().events(text) if event.kind == "file-change"]
    assert [event.diff.removeprefix(f"diff {event.paths[0]}\n") for event in changes] == ends


def test_codex_gives_a_new_file_as_its_text():
    change = {"path": "new", "kind": {"type": "add"}, "diff": "- item\n"}
    item = {"type": "fileChange", "id": "1", "status": "completed", "changes": [change]}
    (event,) = Codex().events(json.dumps({"method": "item/completed", "params": {"item": item}}))
    assert event.diff == "diff new\n@@ -0,0 +1,1 @@\n+- item\n"


def test_an_acp_edit_keeps_its_diff_when_the_last_update_has_only_output():
    made, call = ToolCalls(Dialect(), ()), {"toolCallId": "1", "kind": "edit", "locations": [{"path": "a"}]}
    diff = {"type": "diff", "path": "a", "oldText": "one\n", "newText": "two\n"}
    list(made.update(call | {"sessionUpdate": "tool_call", "content": [diff]}))
    *_, change = made.update(
        call | {"sessionUpdate": "tool_call_update", "status": "completed", "content": []}
    )
    assert change.diff == "diff a\n@@ -1,1 +1,1 @@\n-one\n+two\n"
