"""`pr` and `run --pr` on the embedded worker, against a real Gitea."""

import signal

import pytest

from tests.rig.repo import FIXED
from tests.rig.terminal import Terminal
from tests.rig.waiting import until
from tests.test_pull_requests import agent

pytestmark = pytest.mark.needs("gitea")

KEY = "dummy-key-0123456789-of-this-terminal"
WORKER = "outpost_temporal.cli.embedded"


@pytest.fixture
async def cli(rig, project):
    rig.model.script = agent(("Add note (\\w+)", "echo {0} >> note", "[1] Added."))
    async with Terminal(rig.folder, rig.repo.path, rig.state) as cli:
        cli.env |= {"ANTHROPIC_BASE_URL": rig.model.url, "ANTHROPIC_API_KEY": KEY}
        cli.env |= {"GITEA_TOKEN": project.tokens["bot"]}
        yield cli


async def test_a_dispatch_is_proposed_left_and_followed_again_with_another_key(rig, project, cli):
    await cli("run", "Fix add.", "--id", "fix", "--yes", "--tokens", "5000")
    assert "Export GITEA_TOKEN" in (await cli("pr", code=1, GITEA_TOKEN=None)).err
    following = cli.spawn("pr", "--yes")
    await following.says("Following it.")
    (pull,) = project.pulls()
    assert pull["html_url"] in following.out and project.show("outpost/fix", "calc.py") == FIXED
    assert "is being followed" in (await cli("rm", "fix", "--force", code=1)).err

    following.process.send_signal(signal.SIGINT)
    assert "not followed" in (await following.exits(130)).err and "outpost-temporal pr fix" in following.err
    await until(lambda: not cli.processes(WORKER))
    project.comment(1, "Add note one.")
    assert "only while this runs" in (await cli("reply", "fix", "Thank you.")).err

    following = cli.spawn("pr", "fix", "--yes", ANTHROPIC_API_KEY=f"{KEY}-replaced")
    await project.until(lambda: len(project.said(1)) == 2)
    assert rig.last.headers["authorization"] == f"Bearer {KEY}-replaced" and rig.last.prompts[0] == "Fix add."
    assert "Thank you." in rig.last.prompts[-1] and project.show("outpost/fix", "note") == "one\n"
    assert "Budget: 5,000 total tokens" in (await cli("status", "fix")).err
    assert "+one" in (await cli("diff", "fix")).out
    await project.merge(1)
    assert "merged" in (await following.exits()).out


async def test_run_pr_opens_it_though_the_command_is_gone_and_cancel_stops_the_following(rig, project, cli):
    latch = rig.latch()
    rig.model.script = agent(first=f"{latch.command}; echo a > note")
    rig.repo.git("checkout", "-qb", "topic")
    assert "topic is not on origin" in (await cli("run", "Add a note.", "--pr", code=1)).err
    project.git("push", "-q", "origin", "topic")
    rig.repo.commit({"unpushed": ""})

    running = cli.spawn("run", "Add a note.", "--pr", "--id", "note", "--yes")
    await latch.reached()
    running.process.send_signal(signal.SIGINT)
    assert "will not see" in (await running.exits(130)).err
    latch.open()
    await until(lambda: not cli.processes(WORKER))
    (pull,) = project.pulls()
    assert pull["base"]["ref"] == "topic"
    assert [file["filename"] for file in project.call("GET", "pulls/1/files")] == ["note"]
    assert "no longer followed" in (await cli("cancel", "note")).err


async def after_one_round(project, cli):
    """Dispatch `fix` has a pull request, which is no longer followed, and whose one round the checkout lacks."""
    project.repo.git("config", "credential.helper", project.gitea.credential_helper)
    await cli("run", "Fix add.", "--id", "fix", "--yes")
    following = cli.spawn("pr", "--yes", "--max-rounds", "1")
    await following.says("Following it.")
    project.comment(1, "Add note one.")
    await following.says("used all its rounds")
    assert "--max-rounds" in (await cli("reply", "fix", "One more.", code=1)).err
    await cli("cancel", "fix")
    await following.exits(1)


async def test_merge_and_rm_mean_the_work_of_the_last_round(rig, project, cli):
    await after_one_round(project, cli)
    rig.repo.git("merge", "-q", "outpost/fix")
    assert "is not merged" in (await cli("rm", "fix", code=1)).err
    assert "1 file changed" in (await cli("merge", "fix")).out
    assert rig.repo.show("main", "note") == "one\n"

    await project.merge(1, "squash")
    assert "already has that work" in (await cli("pr", "fix", code=1)).err
    assert len(project.pulls()) == 1 and "outpost" not in project.git("ls-remote", "origin")
    await cli("rm", "fix")


async def test_a_reply_goes_on_from_the_last_round_and_a_denied_one_hides_no_work(rig, project, cli):
    await after_one_round(project, cli)
    project.call("DELETE", "branches/outpost/fix")
    await cli("reply", "fix", "Add note two.", "--yes")
    assert rig.repo.show("outpost/fix", "note") == "one\ntwo\n"

    denied = cli.spawn("reply", "fix", "Add note three.")
    await denied.says("outpost-temporal approve")
    await cli("deny", "fix")
    await denied.exits(1)
    assert "+two" in (await cli("diff", "fix")).out
    await cli.spawn("pr", "fix", "--yes").says("Following it.")
    assert project.show("outpost/fix", "note") == "one\ntwo\n"


async def test_what_people_took_out_on_the_forge_does_not_come_back(rig, project, cli):
    project.repo.git("config", "credential.helper", project.gitea.credential_helper)
    await cli("run", "Add note one.", "--id", "note", "--yes")
    following = cli.spawn("pr", "--yes")
    await following.says("Following it.")
    project.push("outpost/note", {"note": "other\n"}, amend=True)
    assert "origin/outpost/note no longer has" in (await cli("merge", "note", code=1)).err

    await project.merge(1, "squash")
    await following.exits()
    for command in ("merge", "pr"):
        assert "pull request of note was merged" in (await cli(command, "note", code=1)).err


async def test_a_follow_up_that_undoes_squashed_work_is_not_proposed(rig, project, cli):
    await cli("run", "Add note one.", "--id", "note", "--yes")
    await cli("merge", "--squash")
    project.git("push", "-q", "origin", "main")
    rig.model.script = agent(first="rm note; touch other")
    await cli("reply", "note", "Undo that.", "--yes")
    assert "later changes to: note." in (await cli("pr", "note", code=1)).err


async def test_uncommitted_changes_that_went_along_are_not_published(rig, project, cli):
    (rig.repo.path / "private.txt").write_text("Mine.")
    await cli("run", "Fix add.", "--id", "fix", "--yes", "--with-changes")
    assert "still uncommitted: private.txt" in (await cli("pr", "fix", code=1)).err
    assert "outpost" not in project.git("ls-remote", "origin")


async def test_work_that_holds_a_credential_is_not_pushed(rig, project, cli):
    await cli("run", "Fix add.", "--id", "fix", "--yes")
    rig.repo.git("checkout", "-q", "outpost/fix")
    rig.repo.commit({"settings": KEY})
    assert "holds ANTHROPIC_API_KEY" in (await cli("pr", "fix", code=1)).err
    assert "outpost" not in project.git("ls-remote", "origin")
