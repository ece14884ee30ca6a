"""On the host nothing else confines Codex, so its own sandbox has to stay on."""

import os
import tempfile
from pathlib import Path

import pytest

from outpost_temporal import Agent, CliTool, Codex, Continuation
from tests.rig.clis import CODEX, KEY
from tests.rig.rig import DONE, calls


@pytest.fixture
def outside():
    """A writable folder that is not under /tmp, where Codex's sandbox allows writes."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.mark.needs("agents")
async def test_codex_on_the_host_cannot_write_outside_its_workspace_or_use_the_network(rig, outside):
    CODEX.spawn(rig)
    port = rig.model.url.rpartition(":")[2]
    connect = f"python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'"
    attempts = f"touch {outside}/file; echo write=$? >> log; {connect}; echo connect=$? >> log"
    attempts += "; git add log && git commit -qm Log"
    rig.model.script = lambda seen: DONE if seen.step % 2 else CODEX.shell(attempts)
    refused = ["write=1", "connect=1"]

    first = await rig.start()
    assert rig.repo.show((await first.result()).branch, "log").split() == refused
    for fork in (True, False):
        later = await rig.run(brief="Again.", continuation=Continuation(dispatch=first.id, fork=fork))
        assert rig.repo.show(later.branch, "log").split() == refused * 2
        assert [commit.subject for commit in later.commits] == ["Log"]
    assert list(outside.iterdir()) == []


@pytest.mark.needs("agents")
async def test_codex_on_the_host_commits_but_its_git_settings_run_nothing_outside_its_sandbox(rig, outside):
    (home := rig.folder / "home").mkdir()
    rig.spawn(
        CODEX.table(rig),
        environment={"HOME": str(home), "DUMMY_KEY": KEY, "PATH": f"bin:{os.environ['PATH']}"},
        state_dir=outside / "state",
        repositories={"shop": {"path": rig.repo.path, "check": "test -f two"}},
    )
    programs = "core.fsmonitor filter.own.clean filter.own.smudge diff.external diff.own.textconv gpg.program"
    script = f"""
        echo one > one && git add one && git commit -qm 'Add one' || exit
        printf '#!/bin/sh\\necho "$0 $*" >> {outside}/ran\\n' > program && chmod +x program
        for key in {programs}; do git config $key "$PWD/program"; done
        git config commit.gpgSign true
        for hook in reference-transaction post-index-change pre-commit post-commit post-checkout; do
            cp program .git/hooks/$hook
        done
        echo '* filter=own diff=own' > .git/info/attributes
        mkdir bin && cp program bin/cp
        touch calc.py ../output/file; echo $? > two
    """

    # In the second pass, Codex starts again on what the first has left.
    result = await rig.run(lambda seen: DONE if seen.step % 2 else CODEX.shell(script), passes=2)

    assert (result.commits[0].subject, result.check.exit_code) == ("Add one", 0)
    assert rig.repo.show(result.branch, "two") == "1\n"
    assert not (outside / "ran").exists(), (outside / "ran").read_text()


@pytest.mark.needs("agents")
async def test_codex_as_a_tool_works_in_a_subfolder(rig):
    rig.repo.commit({"web/a": ""})
    codex = Codex(binary=str(CODEX.binary), base_url=rig.model.url + CODEX.path, api_key_env=False)
    agent = Agent(codex, model=CODEX.model, requires_approval=False)
    await rig.serve(rig.agent(tools=[CliTool("helper", agent, cwd="web")]))

    def script(seen):
        first = CODEX.shell("touch b") if seen.model == CODEX.model else calls(("helper", {"prompt": "Go."}))
        return DONE if seen.step else first

    assert "web/b" in rig.repo.files((await rig.run(script)).branch)
