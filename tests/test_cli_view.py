"""What `run`, `watch` and `log` show: on a real terminal of any width, with no colour, and in a pipe."""

import asyncio
import json
import re

import pytest
from rich.cells import cell_len

from outpost_temporal import Repository, tools
from outpost_temporal.cli import report
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.domain.result import Result
from outpost_temporal.testing import Reply
from tests.rig.rig import ALL_TOOLS, DONE, FIX, calls, shell
from tests.test_cli import cli  # noqa: F401

CODES = "\x1b[2J\x1b]0;title\x07\x9b1m\x1b[41m\r"
WORDS = " ".join(f"word{number} 漢字" for number in range(30))
PLAN = [{"step": "Look", "status": "completed"}, {"step": f"Mend {CODES}", "status": "in_progress"}]
BUSY = [
    calls(("update_plan", {"steps": PLAN}), text=f"{WORDS} {'x' * 200}\nApprove? [y/n] {CODES}"),
    shell(r"seq 1000; printf '10%%\r  \033[41mlast\033[0m\033]0;title\007\n'; exit 3"),
    FIX[1],
    calls(("write_file", {"path": f"odd{CODES}\n.txt", "content": f"{CODES}\n{'long ' * 100}\n" * 40})),
    Reply(f"Fixed. {CODES}"),
]


async def test_the_view_fits_any_terminal_and_a_pipe_and_passes_on_no_escape_code(rig, cli):  # noqa: F811
    rig.model.script, id = BUSY, rig.queue
    repository = Repository(path=rig.repo.path, check="python3 test_calc.py")
    await rig.serve(rig.agent(tools=[*ALL_TOOLS, tools.plan]), repository=repository)

    narrow = await cli.on_screen("run", "Fix it.", "--id", id, "--budget-tokens", 1000, columns=40).exits()
    wide, plain, piped = await asyncio.gather(
        cli.on_screen("watch", id, columns=200).exits(),
        cli.on_screen("watch", id, NO_COLOR="1").exits(),
        cli("watch", id),
    )

    for command, columns in ((narrow, 40), (wide, 200), (plain, 80), (piped, 1000)):
        assert (command.out + command.err).replace("\n", "").isprintable()
        log = command.err[command.err.index("Step 1") :].partition("\nDispatch ")[0].partition("\nReview ")[0]
        steps = [text for text in log.splitlines() if not text.startswith(("Waiting", "While"))]
        assert max(map(cell_len, steps)) <= columns
        assert all(re.match(r"$|  |Step \d", text) for text in steps)
        assert WORDS in " ".join(" ".join(steps).split())
        assert "  Plan\n    [x] Look\n    [>] Mend" in log
        assert "    1000\n      last\n    Exit status 3.\n" in log and "    990\n" not in log
        assert "    -    return a - b\n    +    return a + b\n" in log and "the diff goes on" in log
        assert re.search(r"\(\d+% of 1,000 total tokens\)", " ".join(log.split()))
        ending = command.out or command.err
        assert "File      calc.py (+1 -1)\nFile      'odd\\x1b[2J" in ending and "Check     passed" in ending
        assert f"outpost-temporal merge {id} --state-dir {rig.state}\n" in command.err
    assert "\x1b[32m    +    return a + b" in wide.raw and "\x1b[41m" not in wide.raw
    assert set(re.findall(r"\x1b\[([0-9;]*)m", plain.raw)) <= {"0", "1", "2"}  # Bold and dim are no colours.
    assert WORDS in piped.err and piped.out.endswith(f"Branch    outpost/{id}\n")


WORK = {"branch": "outpost/one", "base": "abc"}


@pytest.mark.parametrize(
    ("keys", "commands"),
    [
        (WORK, ["diff", "reply", "merge", "pr"]),
        (WORK | {"check": {"exit_code": 1, "output": ""}}, ["diff", "reply"]),
        (WORK | {"outcome": "failed", "error": {"code": "budget", "message": "Spent."}}, ["diff", "reply"]),
        (WORK | {"outcome": "cancelled"}, ["diff", "reply"]),
        ({"base": "abc"}, ["reply"]),
        ({"outcome": "failed", "error": {"code": "denied", "message": "No."}}, []),
    ],
)
def test_the_ending_suggests_a_merge_only_of_good_work(capsys, tmp_path, keys, commands):
    ended = Result(**{"outcome": "succeeded", "value": None} | keys)
    report.result("one", ended, json=False, place=PlaceFlags(config=tmp_path / "my.toml"))

    printed = capsys.readouterr()
    assert (
        re.findall(rf"outpost-temporal (\w+) one (?:TEXT )?--config {tmp_path}/my.toml", printed.err)
        == commands
    )
    assert "outpost-temporal" not in printed.out


async def test_log_reads_from_the_first_brief_and_does_not_wait(rig, cli):  # noqa: F811
    latch = rig.latch()
    await rig.serve(rig.agent(requires_approval=True))
    first = await rig.start(FIX, brief=f"Répare le test.\n{CODES}")
    assert "Brief\n  Répare le test.\n" in (await cli("log", first.id)).out
    await first.approve()
    await first.result()
    script = [*FIX, shell(latch.command), DONE]
    second = await rig.start(script, brief="Now the docs.", continuation={"dispatch": first.id})
    await second.approve()
    await latch.reached()

    log, events = await asyncio.gather(cli("log", second.id), cli("log", second.id, "--json"))

    parts = [
        "Répare le test.",
        "+    return a + b",
        "tests pass",
        "Fixed.",
        "Now the docs.",
        "> shell: echo $$",
    ]
    places = [log.out.index(part) for part in parts]
    assert places == sorted(places) and log.out.replace("\n", "").isprintable()
    assert "has not ended" in log.err
    kinds = [json.loads(text)["kind"] for text in events.out.splitlines()]
    assert [kind for kind in kinds if kind in ("brief", "closed")] == ["brief", "closed", "brief"]
    await second.cancel()
    await second.result()
    assert "was cancelled" in (await cli("log", second.id)).err
