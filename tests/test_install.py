"""The package as users get it, installed outside the checkout."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.rig.repo import Repo
from tests.rig.terminal import Terminal
from tests.rig.worker import ROOT

pytestmark = pytest.mark.online


def uv(*arguments, cwd):
    done = subprocess.run([sys.executable, "-m", "uv", *arguments], cwd=cwd, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()


def wheel(folder):
    uv("build", "--wheel", "--out-dir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a copy, so that changes which are not committed yet are tested too."""
    copy = Repo(folder / "copy")
    shutil.copytree(ROOT / "outpost_temporal", copy.path / "outpost_temporal")
    copy.commit({name: (ROOT / name).read_bytes() for name in ("pyproject.toml", "README.md", ".gitignore")})
    return f"git+{copy.path.as_uri()}"


@pytest.mark.needs("temporal")
@pytest.mark.parametrize("source", [wheel, git_url])
async def test_the_demo_runs_from_an_installed_package(tmp_path, source):
    uv("venv", "--python", sys.executable, "venv", cwd=tmp_path)
    uv("pip", "install", "-p", "venv", "-c", ROOT / "constraints.txt", source(tmp_path), cwd=tmp_path)

    async with Terminal(tmp_path, tmp_path, tmp_path / "state") as cli:
        cli.program = [tmp_path / "venv/bin/outpost-temporal"]
        demo = await cli("demo")
        assert cli.processes() == []

    assert "The model is scripted" in demo.err and "SIGKILL" in demo.err
    assert "Runs of the interrupted command: 1. Model requests: 6, for 6 steps." in demo.err
    assert "outpost/fix-the-cart" in demo.out and "+# Changelog" in demo.out and "$0.0" in demo.out
    kept = Repo(re.search("Repository +(.*)", demo.err)[1], create=False)
    kept.git("switch", "outpost/fix-the-cart")
    subprocess.run([sys.executable, "-m", "unittest"], cwd=kept.path, check=True)
    assert not cli.state.exists()
