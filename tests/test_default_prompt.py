"""The default prompt, and what it takes from the repository."""

from datetime import UTC, datetime

import pytest

from outpost_temporal import DockerSandbox, Permissions, Repository, Rule, tool
from outpost_temporal.harness.prompt import GUIDANCE
from tests.rig import docker
from tests.rig.clis import CLAUDE, CODEX
from tests.rig.rig import DONE, calls, shell


def skill(description="Deploys."):
    return f"---\ndescription: {description}\n---\nRun make deploy.\n"


def link(repo, path, target):
    (repo.path / path).parent.mkdir(parents=True, exist_ok=True)
    (repo.path / path).symlink_to(target)
    repo.git("add", path)
    repo.git("commit", "-qm", "Add a link")


async def test_it_gives_the_facts_of_the_place_and_the_repositorys_instructions(rig):
    rig.repo.commit({"AGENTS.md": "\ufeffUse tabs.\r\nNever use eval.\r\n", "CLAUDE.md": "Use spaces."})
    agent = rig.agent(harness={"extra_instructions": "Answer in French."})
    await rig.serve(agent, repository=Repository(path=rig.repo.path, check="true && true"))
    days = {str(datetime.now(UTC).date())}
    await rig.run(branch="fix/add")
    days.add(str(datetime.now(UTC).date()))
    system = rig.last.system
    assert (
        system.startswith(GUIDANCE)
        and system.endswith("Answer in French.")
        and any(day in system for day in days)
    )
    for fact in ("Linux", "Shell: Bash", "Branch: fix/add", "pass: true && true", "Network: not restricted"):
        assert fact in system
    assert "AGENTS.md\nUse tabs.\nNever use eval." in system and "Use spaces" not in system


@pytest.mark.needs("docker")
@pytest.mark.parametrize(
    ("keys", "told"),
    [({"network": "none"}, "Network: none"), ({"egress": ["packages.example"]}, "packages.example")],
)
async def test_it_says_what_the_network_allows(rig, keys, told):
    table = {key: value for key, value in docker.sandbox_table().items() if key != "network"}
    await rig.serve(sandbox=DockerSandbox(**table | keys))
    await rig.run()
    assert told in rig.last.system


async def test_claude_md_stands_in_and_the_prompt_stays_when_the_agent_changes_it(rig):
    rig.repo.commit({"CLAUDE.md": "Use spaces."})
    await rig.serve()
    await rig.run([shell("echo Changed. >AGENTS.md"), DONE], id="first")
    await rig.run([None, None, DONE], continuation="first")
    (system,) = {seen.system for seen in rig.model.requests}
    assert "Use spaces." in system


async def test_instructions_replace_it_and_the_repositorys_files_with_it(rig):
    rig.repo.commit({"AGENTS.md": "Use tabs.", ".agents/skills/deploy/SKILL.md": skill()})
    await rig.serve(rig.agent(harness={"instructions": "Be brief.", "extra_instructions": "And kind."}))
    await rig.run()
    assert rig.last.system == "Be brief.\n\nAnd kind." and "load_skill" not in rig.last.tools


async def test_skills_are_loaded_through_links_and_bare_colons_and_ask_nobody(rig):
    rig.repo.commit(
        {"tools/deploy/SKILL.md": skill("Use when: a release\n  is due."), "notes.md": skill("Notes.")}
    )
    link(rig.repo, ".agents/skills/deploy", "../../tools/deploy")
    link(rig.repo, ".agents/skills/notes/SKILL.md", "../../../notes.md")
    link(rig.repo, ".claude/skills", "../.agents/skills")
    await rig.serve(rig.agent(harness={"permissions": Permissions(default="ask")}))
    result = await rig.run([calls(("load_skill", {"name": "deploy"})), DONE])
    assert rig.last.system.endswith("\n- deploy: Use when: a release is due.\n- notes: Notes.")
    assert rig.last.results[0].startswith("Run make deploy.") and result.warnings == []


async def test_what_cannot_be_loaded_is_named_in_a_warning(rig):
    (rig.folder / "SKILL.md").write_text(skill("The host's."))
    files = {f".agents/skills/s{number:03}/SKILL.md": skill() for number in range(202)}
    rig.repo.commit(files | {".agents/skills/bare/SKILL.md": "No head.", "private.txt": "Private."})
    link(rig.repo, ".agents/skills/broken", "absent")
    link(rig.repo, ".agents/skills/far/SKILL.md", rig.folder / "SKILL.md")
    link(rig.repo, "AGENTS.md", "private.txt")
    await rig.serve(
        rig.agent(harness={"permissions": Permissions(rules=[Rule(effect="deny", paths=["private.txt"])])})
    )
    warnings = "\n".join((await rig.run()).warnings)
    for name in ("AGENTS.md", "skills/bare", "skills/broken", "skills/far", "are not: s200, s201"):
        assert name in warnings
    assert "s199" in rig.last.system and "host's" not in rig.last.system and "Private." not in rig.last.system


async def test_a_users_own_tool_keeps_its_name(rig):
    @tool
    def load_skill(name: str) -> str:
        return "Mine."

    rig.repo.commit({".agents/skills/deploy/SKILL.md": skill()})
    await rig.serve(rig.agent(tools=[load_skill]))
    await rig.run([calls(("load_skill", {"name": "deploy"})), DONE])
    assert rig.last.results == ["Mine."]


@pytest.mark.needs("agents")
@pytest.mark.parametrize("cli", [CLAUDE, CODEX], ids=lambda cli: cli.name)
async def test_a_real_cli_takes_extra_instructions(rig, cli):
    cache = {"cache": "1h"} if cli is CLAUDE else {}
    cli.spawn(rig, cli.table(rig, extra_instructions="--Answer in 'French'.", **cache))
    await rig.run(lambda seen: DONE)
    assert "--Answer in 'French'." in rig.last.system
    assert ("'ttl': '1h'" in str(rig.last.body)) == bool(cache)


async def test_a_skill_file_may_be_in_lower_case_and_a_clash_of_names_is_a_warning(rig):
    rig.repo.commit(
        {".agents/skills/deploy/skill.md": skill(), ".claude/skills/deploy/SKILL.md": skill() + "Twice."}
    )
    await rig.serve()
    (warning,) = (await rig.run()).warnings
    assert (
        rig.last.system.endswith("- deploy: Deploys.")
        and ".claude/skills/deploy/SKILL.md has the name" in warning
    )
