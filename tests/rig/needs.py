"""What a test can need from the machine.

A test declares its needs with `@pytest.mark.needs("agents", "docker")`. Where one is missing, the test is skipped
before any of its code runs, and the reason says how to get it. The rig's helpers call `require`, so a test that
forgets a declaration fails even on a machine that has everything.
"""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"


@dataclass(frozen=True)
class Need:
    is_met: Callable[[], object]
    remedy: str
    implies: tuple[str, ...] = ()


def _command(name):
    return lambda: shutil.which(name)


def _files(*paths):
    return lambda: all((TOOLS / path).exists() for path in paths)


def _has_only_loopback():
    # Some kernels put idle tunnel devices in every namespace, so this looks for Ethernet and wireless ones.
    return not any(name.startswith(("e", "w")) for _, name in socket.if_nameindex())


def _can_mount():
    # A user id of 0 proves little: tests/loopback-only gives it to any user, and a container may forbid mounts.
    if os.geteuid() != 0:
        return False
    with tempfile.TemporaryDirectory() as folder:
        script = 'mount -t tmpfs tmpfs "$0" && umount "$0"'
        return subprocess.run(["sh", "-c", script, folder], capture_output=True).returncode == 0


NEEDS = {
    "temporal": Need(_command("temporal"), "put `temporal` on PATH, or run `make temporal`"),
    "loopback": Need(_has_only_loopback, "run `make test` on Linux, with `unshare` and `ip` installed"),
    "agents": Need(
        _files("agents/installed"),
        "install npm and run `make agents`",
        implies=("loopback",),
    ),
    **{
        name: Need(_files(f"{name}/installed"), f"install npm and run `make {name}`", implies=("loopback",))
        for name in ("copilot", "gemini", "opencode")
    },
    "docker": Need(
        lambda: "OUTPOST_TEST_IMAGE" in os.environ,
        "as root, install dockerd and debootstrap, then run `make base-image test`",
        implies=("loopback",),
    ),
    "kubernetes": Need(
        lambda: "OUTPOST_TEST_CLUSTER" in os.environ,
        "as root on Debian with cgroup v1, install containerd, containernetworking-plugins, busybox-static, "
        "debootstrap and micromamba, then run `make kubernetes test`",
        implies=("loopback",),
    ),
    "s3": Need(_files("s3/bin/weed"), "install micromamba and run `make s3`"),
    "gitea": Need(
        _files("gitea/bin/gitea", "gitea/bin/git-lfs"),
        "install micromamba and run `make gitea`",
    ),
    "llama": Need(
        _files("llama/bin/llama-server", "smollm/model.gguf"), "install micromamba and run `make llama`"
    ),
    "mcp-servers": Need(_files("mcp-servers/installed"), "install npm and run `make mcp-servers`"),
    "github-schemas": Need(_files("github-schemas/installed"), "install npm and run `make github-schemas`"),
    "typescript": Need(
        lambda: shutil.which("node") and _files("typescript/installed")(),
        "install Node 20.3 or later with npm, and run `make typescript`",
    ),
    "ssh": Need(_command("ssh"), "install OpenSSH's client"),
    "new-git": Need(_files("new-git/bin/git"), "install micromamba and run `make new-git`"),
    "deploy-tools": Need(
        _files("compose/bin/docker-compose", "offline/node/ready", "offline/wheels/ready"),
        "install micromamba and run `make deploy-tools`",
    ),
    "release": Need(
        _files("release-0.1.0/installed"), "run `make release` in a clone that has the whole git history"
    ),
    "root": Need(_can_mount, "run the tests as root, with the right to mount"),
    "chromium": Need(_command("chromium"), "install the `chromium` package"),
    "systemd": Need(_command("systemd-analyze"), "install the `systemd` package"),
}


_declared = (
    None  # The running test's needs. It stays None in the soak and the benchmarks, which declare none.
)


def with_implied(names):
    """These needs and those that they imply."""
    return set(names).union(*(with_implied(NEEDS[name].implies) for name in names))


@cache
def is_met(name):
    return bool(NEEDS[name].is_met())


def missing(names):
    """A line for each of these needs that the machine does not meet."""
    unmet = [name for name in sorted(with_implied(names)) if not is_met(name)]
    return "\n".join(f"Needs {name}: {NEEDS[name].remedy}." for name in unmet)


@contextmanager
def declared(names):
    """Within this block, `require` allows only these needs."""
    global _declared
    before, _declared = _declared, with_implied(names)
    try:
        yield
    finally:
        _declared = before


def require(name):
    """Fail unless the running test has declared this need, and the machine meets it."""
    if _declared is not None and name not in _declared:
        raise AssertionError(
            f'This test uses {name} without declaring it. Add `@pytest.mark.needs("{name}")`.'
        )
    if reason := missing([name]):
        raise RuntimeError(reason)
