"""Which tool calls may run."""

import pytest

from outpost_temporal import Deny, Hooks, Permissions, Rewrite, Rule
from tests.rig.rig import DONE, calls, shell
from tests.rig.waiting import status_when

ALLOWLIST = Permissions(
    rules=[Rule(effect="allow", commands=["git status *", "ls *", "echo *"])], default="deny"
)
DENYLIST = Permissions(rules=[Rule(effect="deny", commands=["rm *"])])


@pytest.mark.parametrize(
    "command",
    ["ls", "ls -l 'a b' && git status -s | echo \"a;b\"", "ls 2>&1 >/dev/null", "echo '$(rm x)' $HOME"],
)
def test_a_script_whose_every_command_is_allowed_passes(command):
    assert ALLOWLIST.judge("shell", command=command).effect == "allow"


SMUGGLED = [
    "ls; rm x",
    "ls && rm x",
    "ls | rm x",
    "ls & rm x",
    "ls\nrm x",
    "ls $(rm x)",
    'ls "$(rm x)"',
    "ls `rm x`",
    "ls \"'$(rm x)'\"",
    "ls ${a:-$(rm x)}",
    "ls <(rm x)",
    "ls #'\nrm x #'",
    "ls; (rm x)",
    "ls; r\\m x",
    "ls; 'rm' x",
    "ls; r\\\nm x",
    "A=1 rm x",
    "/bin/rm x",
    "sudo -u me rm x",
    "sh -c 'ls; rm x'",
    "ls | xargs rm -f",
    "if ls; then rm x; fi",
    "ls <<E\n$(rm x)\nE",
]


@pytest.mark.parametrize("command", SMUGGLED)
@pytest.mark.parametrize("permissions", [ALLOWLIST, DENYLIST])
def test_a_chained_or_substituted_command_does_not_pass_on_its_first_word(permissions, command):
    assert permissions.judge("shell", command=command).effect == "deny"


@pytest.mark.parametrize(
    "command", ["echo x > calc.py", "ls >/dev/nullx", "ls 'unclosed", "lsof", "", "PATH=. ls"]
)
def test_what_does_more_than_its_words_is_not_allowed_by_them(command):
    assert ALLOWLIST.judge("shell", command=command).effect == "deny"


def test_a_mere_mention_is_not_denied_and_the_first_rule_that_applies_decides():
    assert DENYLIST.judge("shell", command="git commit -m 'rm the old code'").effect == "allow"
    rules = [
        Rule(effect="allow", paths=["src/public/"]),
        Rule(effect="ask", tools=["*_file"], paths=["src/**", "*.pem"]),
    ]
    paths = ["src/public/a", "src/a", "SRC/a", "srcs/a", "deep/key.pem", "a"]
    effects = [Permissions(rules=rules).judge("edit_file", [path]).effect for path in paths]
    assert effects == ["allow", "ask", "ask", "allow", "ask", "allow"]


def test_brackets_are_a_set_and_options_do_not_hide_a_subcommand():
    rules = [Rule(effect="deny", paths=["secrets/[ab].txt"]), Rule(effect="deny", commands=["git push *"])]
    judge = Permissions(rules=rules).judge
    paths = ["secrets/a.txt", "secrets/[ab].txt", "secrets/c.txt"]
    assert [judge("read_file", [path]).effect for path in paths] == ["deny", "deny", "allow"]
    for command in ("git -C . push", "git --no-pager -c a=b push -f", "env git --git-dir=.git push origin"):
        assert judge("shell", command=command).effect == "deny"
    for command in ("git commit -m push", "git -C . stash push", "git -C x log"):
        assert judge("shell", command=command).effect == "allow"


async def test_a_path_does_not_pass_through_dots_a_link_or_a_search(rig):
    (rig.repo.path / "src").mkdir()
    (rig.repo.path / "src/link").symlink_to("../secrets")
    rig.repo.commit({"secrets/key": "add hidden", "src/own": "add own"})
    rules = [Rule(effect="deny", paths=["secrets/**"], reason="Not for agents.")]
    await rig.serve(rig.agent(harness={"permissions": Permissions(rules=rules)}))
    reads = [
        ("read_file", {"path": path}) for path in ("src/../secrets/key", "src/link/key", "./secrets/key")
    ]
    await rig.run([calls(*reads, ("search", {"pattern": "^add"})), DONE])
    assert rig.last.results == [*["Denied: Not for agents."] * 3, "src/own:1:add own"]


async def test_ask_shows_the_exact_call_and_waits_across_continue_as_new(rig):
    rules = [Rule(effect="ask", commands=["touch *"], reason="It writes.")]
    await rig.serve(rig.agent(harness={"permissions": Permissions(rules=rules)}), max_history_events=20)
    long = f"true {'x' * 500}; touch approved"
    run = await rig.start(
        [calls(("shell", {"command": long}), ("shell", {"command": "touch denied"})), DONE], deadline_s=5
    )
    (first,) = (await status_when(run, phase="awaiting_approval")).pending_approvals
    assert (first.tool, first.input, first.reason) == ("shell", {"command": long}, "It writes.")

    runs = len(await rig.histories(run))
    for _ in range(10):
        await run.approve()
        assert (await status_when(run, phase="awaiting_approval")).pending_approvals == [first]
    assert len(await rig.histories(run)) > runs
    await run.approve(first.id)
    await anext(event async for event in run.events() if event.kind == "tool-result")
    (second,) = (await status_when(run, phase="awaiting_approval")).pending_approvals
    await run.deny(second.id, by="ops", reason="Use the other folder.")
    result = await run.result()

    assert rig.last.results[1] == "Denied by ops: Use the other folder."
    assert set(rig.repo.files(result.branch)) - set(rig.repo.files("main")) == {"approved"}


async def test_a_hook_may_deny_or_rewrite_and_what_it_writes_is_checked_again(rig):
    verdicts = {
        "a": Deny("Not on Fridays."),
        "b": Rewrite({"command": "echo rewritten"}),
        "c": Rewrite({"command": "rm calc.py"}),
        "d": Rewrite({"cmd": "ls"}),
    }
    hooks = Hooks(before_tool=[lambda context, call: verdicts[call.input["command"]]])
    await rig.serve(rig.agent(harness={"permissions": DENYLIST, "hooks": hooks}))
    result = await rig.run([*(shell(command) for command in [*verdicts, "rm unseen-by-the-hook"]), DONE])

    expected = ["Not on Fridays", "rewritten", "do not allow", "Invalid input", "do not allow"]
    assert (
        all(part in text for part, text in zip(expected, rig.last.results, strict=True))
        and result.branch is None
    )
