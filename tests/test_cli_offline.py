"""What the commands do before they need a server."""

import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from outpost_temporal import run_worker
from outpost_temporal.cli.commands import app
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


def test_run_worker_exits_with_one_line_for_a_bad_config():
    with pytest.raises(SystemExit, match=r"^error: missing\.toml cannot be read"):
        run_worker("missing.toml")


def test_init_writes_a_config_that_loads_and_never_overwrites(repo):
    assert CliRunner().invoke(app, ["init"]).exit_code == 0

    config = load_config(repo.path / "outpost.toml")
    assert config.repositories["my-shop"].path == repo.path.resolve()
    assert list(config.build_agents()) == ["coder"]
    assert "exists" in refusal("init")


def test_help_imports_nothing_heavy():
    heavy = {"temporalio", "pydantic", "rich", "structlog", "anthropic", "openai", "asyncio"}
    assert imported_by("-m", "outpost_temporal.cli", "--help") & heavy == set()


def test_client_commands_import_no_vendor_sdk():
    modules = ", ".join(f"outpost_temporal.cli.{name}" for name in ("launch", "control", "reading"))
    assert imported_by("-c", f"import {modules}") & {"anthropic", "openai"} == set()
