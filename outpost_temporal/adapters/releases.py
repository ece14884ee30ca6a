"""The release of each built-in CLI that Outpost is tested with, and where npm has its program.

These are the only versions in the source. `deploy/agent-clis.txt` and `tests/acp-clis.txt` must agree with them.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Platform(NamedTuple):
    """A kind of Linux, in npm's words."""

    cpu: Literal["x64", "arm64"]
    libc: Literal["glibc", "musl"]


class Build(NamedTuple):
    """A package that holds a CLI's program for one platform, and runs without being installed."""

    spec: str
    """Its name and version, as `npm pack` takes them."""
    program: str
    """The program's path in it."""


@dataclass(frozen=True)
class Release:
    """A CLI that npm has at an exact version."""

    command: str
    package: str
    """What a person would give to `npm install`."""
    version: str
    builds: dict[Platform, Build]
    needs_node: bool = False


_PLATFORMS = (
    Platform("x64", "glibc"),
    Platform("x64", "musl"),
    Platform("arm64", "glibc"),
    Platform("arm64", "musl"),
)


def _claude(version: str) -> Release:
    package, suffix = "@anthropic-ai/claude-code", {"glibc": "", "musl": "-musl"}
    builds = {
        on: Build(f"{package}-linux-{on.cpu}{suffix[on.libc]}@{version}", "claude") for on in _PLATFORMS
    }
    return Release("claude", package, version, builds)


def _codex(version: str) -> Release:
    """Its program is static, and finds its helpers, such as `rg`, in the folders around it."""
    package, machine = "@openai/codex", {"x64": "x86_64", "arm64": "aarch64"}
    builds = {
        on: Build(
            f"{package}@{version}-linux-{on.cpu}", f"vendor/{machine[on.cpu]}-unknown-linux-musl/bin/codex"
        )
        for on in _PLATFORMS
    }
    return Release("codex", package, version, builds)


def _copilot(version: str) -> Release:
    package, system = "@github/copilot", {"glibc": "linux", "musl": "linuxmusl"}
    builds = {on: Build(f"{package}-{system[on.libc]}-{on.cpu}@{version}", "copilot") for on in _PLATFORMS}
    return Release("copilot", package, version, builds)


def _opencode(version: str) -> Release:
    """The `baseline` builds run on processors without AVX2 too."""
    cpu, suffix = {"x64": "x64-baseline", "arm64": "arm64"}, {"glibc": "", "musl": "-musl"}
    builds = {
        on: Build(f"opencode-linux-{cpu[on.cpu]}{suffix[on.libc]}@{version}", "bin/opencode")
        for on in _PLATFORMS
    }
    return Release("opencode", "opencode-ai", version, builds)


def _gemini(version: str) -> Release:
    package = "@google/gemini-cli"
    builds = dict.fromkeys(_PLATFORMS, Build(f"{package}@{version}", "bundle/gemini.js"))
    return Release("gemini", package, version, builds, needs_node=True)


CLAUDE = _claude("2.1.358")
CODEX = _codex("0.177.3")
COPILOT = _copilot("1.0.102")
GEMINI = _gemini("0.72.0")
OPENCODE = _opencode("1.19.5")
