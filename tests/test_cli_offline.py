"""What the commands do before they need a server."""

import re
import shlex
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from outpost_temporal import run_worker
from outpost_temporal.cli.commands import app
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.place import config_of
from outpost_temporal.config import load_config
from tests.rig.repo import Repo

KEYLESS = ["--provider", "openai", "--keyless"]


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch):
    repo = Repo(tmp_path / "my shop")
    monkeypatch.chdir(repo.path)
    monkeypatch.setenv("OUTPOST_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "TEMPORAL_ADDRESS", "TEMPORAL_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    return repo


@pytest.fixture
def no_server(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{deaf.getsockname()[1]}")
        yield


def refusal(*words):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.output
    return done.stderr


def imported_by(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, check=True)
    return {text.rpartition("|")[2].strip() for text in done.stderr.decode().splitlines()}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "Fix it."], "Export ANTHROPIC_API_KEY or OPENAI_API_KEY"),
        (["run", "Fix it.", "--model", "gpt-5.5"], "needs OPENAI_API_KEY"),
        (["run", "Fix it.", "--provider", "openai", "--api-key-env", "NO_SUCH_KEY"], "needs NO_SUCH_KEY"),
        (["run", "Fix it.", "--provider", "nonsense"], "provider: Input should be"),
        (["run", "Fix it.", "--keyless"], "--provider openai"),
        (["run", "Fix it.", *KEYLESS, "--base-url", "nonsense"], "base_url"),
        (["run"], "Give one brief"),
        (["run", " "], "it is empty"),
        (["run", "--brief-file", "missing"], "cannot be read"),
        (["run", "--brief-file", ".git/index"], "not UTF-8"),
        (["start", "Fix it.", "--budget-usd", "-1"], "greater than 0"),
        (["start", "Fix it.", "--deadline", "nan"], "deadline_s"),
        (["start", "Fix it.", "--branch", "a b"], "git would refuse"),
        (["start", "Fix it.", "--on-conflict", "force"], "'rescue' or 'merge'"),
        (["run", "Fix it.", *KEYLESS, "--check", " "], "--check is empty"),
        (["start", "Fix it.", "--metadata", "a"], "KEY=VALUE"),
        (["budget", "one"], "--usd or --tokens"),
        (["status", "one", "--config", "calc.py"], "not valid TOML"),
        (["status", "one", "--state-dir", "calc.py"], "cannot be used"),
        (["worker"], "outpost-temporal init"),
    ],
)
def test_a_mistake_gets_one_line_and_starts_nothing(tmp_path, words, message):
    assert message in refusal(*words)
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("words", [["run", "Fix it.", *KEYLESS], ["init"]])
def test_a_folder_outside_git_is_refused(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    assert "not in a git repository" in refusal(*words)


def test_a_server_that_is_not_there_is_named(no_server):
    assert "cannot be reached (connection refused)" in refusal("status", "one")


def test_a_client_cannot_choose_a_real_workers_model(no_server):
    assert "Choose with --agent" in refusal("run", "Fix it.", "--model", "other")


def test_a_client_cannot_send_a_real_worker_a_command(no_server):
    assert "in the worker's config" in refusal("run", "Fix it.", "--check", "make test")


@pytest.mark.parametrize("words", [["run", "Fix it."], ["status", "one"], ["list"], ["prune"], ["worker"]])
def test_the_config_at_the_top_holds_in_a_subfolder(repo, monkeypatch, words):
    (repo.path / "outpost.toml").write_text("not a config")
    (folder := repo.path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(folder)
    assert f"{repo.path}/outpost.toml is not valid TOML" in refusal(*words)


def test_the_nearest_config_holds_and_none_above_the_repository(repo, monkeypatch):
    (folder := repo.path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(folder)
    found = []
    for place in (repo.path.parent, repo.path, folder.parent):
        (place / "outpost.toml").write_text(f'task_queue = "in-{len(found)}"')
        found.append(config_of(PlaceFlags()).settings.task_queue)
    assert found == ["outpost", "in-1", "in-2"]


def test_a_variable_for_setup_comes_from_the_terminal(repo):
    (repo.path / "outpost.toml").write_text(
        'repositories.shop = { path = ".", setup_env = ["NO_SUCH_TOKEN"] }'
    )
    assert "Repository shop needs NO_SUCH_TOKEN" in refusal("run", "Fix it.", *KEYLESS)


def test_run_worker_exits_with_one_line_for_a_bad_config():
    with pytest.raises(SystemExit, match=r"^error: missing\.toml cannot be read"):
        run_worker("missing.toml")


def test_init_writes_a_config_that_loads_and_never_overwrites(repo, monkeypatch):
    (repo.path / "docs").mkdir()
    monkeypatch.chdir(repo.path / "docs")
    assert CliRunner().invoke(app, ["init"]).exit_code == 0

    config = load_config(repo.path / "outpost.toml")
    assert config.repositories["my-shop"].path == repo.path.resolve()
    assert list(config.build_agents()) == ["coder"]
    assert "exists" in refusal("init")


def test_the_settings_that_init_suggests_load_and_its_hint_names_the_file(repo):
    file = repo.path / "other.toml"
    assert (
        shlex.join(["--config", str(file)]) in CliRunner().invoke(app, ["init", "--config", file.name]).stderr
    )

    file.write_text(re.sub(r"(?m)^# (\w+ = )", r"\1", file.read_text()))

    repository = load_config(file).repositories["my-shop"]
    assert (repository.check_rounds, repository.variables) == (3, {"NODE_ENV": "test"})


def test_help_imports_nothing_heavy():
    heavy = {"temporalio", "pydantic", "rich", "structlog", "anthropic", "openai", "asyncio"}
    assert imported_by("-m", "outpost_temporal.cli", "--help") & heavy == set()


def test_client_commands_import_no_vendor_sdk():
    modules = ", ".join(f"outpost_temporal.cli.{name}" for name in ("launch", "control", "reading"))
    assert imported_by("-c", f"import {modules}") & {"anthropic", "openai"} == set()
