"""What `init` finds, `--version`, and completion."""

from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from outpost_temporal.cli.commands import app
from outpost_temporal.config import load_config
from tests.rig.repo import Repo
from tests.rig.terminal import Terminal

TESTED = '\ufeff{"scripts": {"test": "vitest"}}'


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        ({"package.json": TESTED, "package-lock.json": ""}, ["npm ci"], "npm test"),
        ({"package.json": TESTED, "pnpm-lock.yaml": ""}, ["pnpm install"], "pnpm test"),
        (
            {"package.json": '{"scripts": {"test": "echo no test specified"}}', "yarn.lock": ""},
            ["yarn"],
            None,
        ),
        ({"package.json": "[oops"}, ["npm install"], None),
        ({"pyproject.toml": "[tool.pytest]", "uv.lock": ""}, ["uv sync"], "uv run pytest"),
        ({"requirements.txt": "pytest"}, ["python3 -m venv"], ".venv/bin/python -m pytest"),
        ({"Cargo.toml": "", "go.mod": ""}, ["cargo fetch", "go mod"], "cargo test && go test ./..."),
        ({"go.mod": "", "Makefile": "test := 1\r\ncheck: all\r\n"}, ["go mod"], "make check"),
        ({"README": ""}, [], None),
    ],
)
def test_init_finds_the_projects_commands_and_says_so(tmp_path, monkeypatch, files, setup, check):
    (repo := Repo(tmp_path / "shop")).commit(files)
    monkeypatch.chdir(repo.path)

    said = CliRunner().invoke(app, ["init"]).stderr

    found = load_config(repo.path / "outpost.toml").repositories["shop"]
    assert (found.check, found.check_rounds) == (check, 3 if check else 0)
    assert all(
        each.startswith(start) and each in said for each, start in zip(found.setup, setup, strict=True)
    )
    assert (check or "no test command") in said


async def test_the_version_and_the_completion_of_commands_and_ids_need_no_server(tmp_path):
    (repo := Repo(tmp_path / "shop")).git("branch", "outpost/fix-add")
    async with Terminal(tmp_path, repo.path, tmp_path / "state") as cli:

        async def completions(words):
            variables = {"COMP_WORDS": f"outpost-temporal {words}", "COMP_CWORD": str(len(words.split()))}
            return (await cli(_OUTPOST_TEMPORAL_COMPLETE="complete_bash", **variables)).out.split()

        assert (await cli("--version")).out == f"outpost-temporal {version('outpost-temporal')}\n"
        assert await completions("mer") == ["merge"]
        assert await completions("merge fi") == ["fix-add"]
    assert not cli.state.exists()
