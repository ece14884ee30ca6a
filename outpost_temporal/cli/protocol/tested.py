"""The CLIs that this release was tested with, by the name that `cli` has in `outpost.toml`."""

from dataclasses import dataclass
from importlib import resources

from outpost_temporal.adapters.builtin import BUILTIN
from outpost_temporal.adapters.contract import Adapter, release_of
from outpost_temporal.testing.script import Call

WORD = "outpost-rehearsal"
"""What the scripted model has the CLI's shell print."""
_COMMAND = f"echo {WORD}"


@dataclass(frozen=True)
class Rehearsal:
    """What it takes to run a CLI for one turn against the scripted model."""

    model: str
    call: Call
    """A call of the CLI's shell tool that prints `WORD`."""
    url_path: str = ""
    """What follows the scripted model's address in `base_url`."""


@dataclass(frozen=True)
class TestedCli:
    """A CLI that prints its version for `--version`. One with a `rehearsal` has a recording of that too."""

    name: str
    package: str
    version: str
    rehearsal: Rehearsal | None = None

    @property
    def remedy(self) -> str:
        return f"Install the tested version with `npm install -g {self.package}@{self.version}`"

    def recording(self) -> list[str]:
        """What the tested version printed in its rehearsal. `python -m tests.rig.record_rehearsals` writes it."""
        file = resources.files(__package__).joinpath(f"recordings/{self.name}.jsonl")
        return file.read_text("utf-8").splitlines()


_REHEARSALS = {
    "claude": Rehearsal("claude-sonnet-5-5", Call("Bash", {"command": _COMMAND})),
    "codex": Rehearsal("gpt-5.5", Call("exec_command", {"cmd": _COMMAND, "login": False}), "/v1"),
}
TESTED = {
    name: TestedCli(name, release.package, release.version, _REHEARSALS.get(name))
    for name, adapter in BUILTIN.items()
    if (release := release_of(adapter))
}


def find_tested(adapter: Adapter) -> TestedCli | None:
    """None for a user's adapter, even a subclass: its program might take `--version` for a prompt."""
    return next((cli for name, cli in TESTED.items() if BUILTIN.get(name) is type(adapter)), None)
