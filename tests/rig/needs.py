"""What a test can need from the machine.

A test declares its needs with `@pytest.mark.needs("agents", "docker")`. Where one is missing, the test is skipped
before any of its code runs, and the reason says how to get it.
"""

import os
import shutil
import socket
from collections.abc import Callable
from dataclasses import dataclass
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


NEEDS = {
    "temporal": Need(_command("temporal"), "put `temporal` on PATH, or run `make temporal`"),
    "loopback": Need(_has_only_loopback, "run `make test` on Linux, with `unshare` and `ip` installed"),
    "agents": Need(
        _files("agents/node_modules/.bin/claude", "agents/node_modules/.bin/codex"),
        "install npm and run `make agents`",
        implies=("loopback",),
    ),
    "docker": Need(
        lambda: "OUTPOST_TEST_IMAGE" in os.environ,
        "as root, install dockerd and debootstrap, then run `make base-image test`",
        implies=("loopback",),
    ),
    "s3": Need(_files("s3/bin/weed"), "install micromamba and run `make s3`"),
    "deploy-tools": Need(
        _files("compose/bin/docker-compose", "offline/node/ready", "offline/wheels/ready"),
        "install micromamba and run `make deploy-tools`",
    ),
    "release": Need(
        _files("release-0.1.0/bin/python"), "run `make release` in a clone that has the whole git history"
    ),
    "root": Need(lambda: os.geteuid() == 0, "run the tests as root"),
    "chromium": Need(_command("chromium"), "install the `chromium` package"),
    "systemd": Need(_command("systemd-analyze"), "install the `systemd` package"),
}


def with_implied(names):
    """These needs and those that they imply."""
    return set(names).union(*(with_implied(NEEDS[name].implies) for name in names))


def missing(names):
    """A sentence for each of these needs that the machine does not meet."""
    unmet = [name for name in sorted(with_implied(names)) if not NEEDS[name].is_met()]
    return " ".join(f"Needs {name}: {NEEDS[name].remedy}." for name in unmet)
