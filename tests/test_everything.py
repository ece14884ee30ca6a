"""One dispatch that uses every feature of the loop, from a config file, with and without kills."""

import sys

from outpost_temporal import Tokens
from outpost_temporal.testing import Reply
from tests.rig.rig import calls, shell
from tests.rig.waiting import Gate, status_when
from tests.test_context import is_summary
from tests.test_mcp import SERVER

CODE = "tests.rig.user_code"


def table(rig):
    return rig.table(
        instructions=["Be careful.", {"repository": "AGENTS.md"}, {"function": f"{CODE}:house_rules"}],
        permissions={"rules": [{"effect": "ask", "commands": ["git commit *"]}]},
        hooks={
            "session_start": f"{CODE}:on_start",
            "before_tool": f"{CODE}:harden",
            "after_tool": f"{CODE}:sign",
            "stop": [f"{CODE}:insist"],
        },
        context={"kind": "summarize", "trigger_tokens": 5000, "keep_recent": 1},
        skills=[{"name": "release", "description": "Ships it", "instructions": "Tag first."}],
        mcp_servers={"notes": {"command": [sys.executable, SERVER], "include": ["note"]}},
        routing={"choose": f"{CODE}:pick", "models": {"cheap": "claude-opus-5-5"}},
        subagents={
            "explore": {"description": "Looks around.", "instructions": "explore", "tools": ["shell"]}
        },
    )


def script(latch, gate):
    def reply(seen):
        last = seen.timeline[-1][1]
        if is_summary(seen):
            gate()
            return Reply("Explored, and took a note.")
        if seen.system == "explore":
            return Reply("Explored.") if seen.step else shell(f"{latch.command}; echo >> explored")
        return {
            "Tag first.": calls(("explore", {"prompt": "Look."})),
            "Explored. (checked)": calls(
                ("mcp__notes__note", {"text": "Seen."}), usage=Tokens(input=6000, output=10)
            ),
            "Noted.": shell("touch old-name && git add -A && git commit -qm Work && echo Committed."),
            "Committed.": Reply("Done, I think."),
            "Run the tests first.": Reply("Done."),
        }.get(last) or (
            Reply('{"ok": true}') if "rejected" in last else calls(("load_skill", {"name": "release"}))
        )

    return reply


async def test_kills_in_a_subagent_a_compaction_and_an_approval_change_neither_result_nor_usage(rig):
    rig.repo.commit({"AGENTS.md": "Use tabs."})
    worker, outcomes = rig.spawn(table(rig), max_history_events=40), []

    for killing in (False, True):
        latch, gate = rig.latch(), Gate()
        run = await rig.start(script(latch, gate), response={"type": "object"}, until='"ok"', passes=2)
        for moment in (latch.reached(), gate.reached(), status_when(run, phase="awaiting_approval")):
            await moment
            if killing:
                await worker.stop()
                worker = rig.spawn(table(rig), max_history_events=40)
            (gate if gate.arrivals else latch).open()
        (approval,) = (await run.status()).pending_approvals
        await run.approve(approval.id)
        result = await run.result()

        assert "touch new-name" in approval.input["command"] and latch.starts == 1
        files = {name: rig.repo.show(result.branch, name) for name in ("explored", "notes.txt", "new-name")}
        assert files == {"explored": "\n", "notes.txt": "Seen.\n", "new-name": ""}
        usage = result.usage.model_dump(exclude={"complete"})
        outcomes.append(
            (result.value, result.marker, result.turns, usage, rig.last.system, rig.last.timeline)
        )
        await rig.assert_nothing_left(run)

    assert outcomes[0] == outcomes[1]
    assert outcomes[0][:3] == ({"ok": True}, '"ok"', 2) and len(result.usage.by_model) == 2
    assert "Use tabs.\n\nYou are working on fix.\n\nThe brief has" in rig.last.system
