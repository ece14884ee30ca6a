"""The real agent CLIs that `make agents` installs, pointed at the scripted model."""

import socket
from dataclasses import dataclass

import pytest

from tests.rig.rig import calls
from tests.rig.worker import ROOT

MODULES = (ROOT / ".tools/agents/node_modules").resolve()
KEY = "dummy-key-0123456789"


def require_loopback_only():
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.skip("runs only in a network namespace, which `make test` makes on Linux")


@dataclass(frozen=True)
class Cli:
    name: str
    model: str
    path: str

    @property
    def binary(self):
        require_loopback_only()
        if not (MODULES / ".bin" / self.name).exists():
            pytest.skip("needs the agent CLIs: run `make agents`")
        return MODULES / ".bin" / self.name

    def table(self, rig, **keys):
        table = {
            "cli": self.name,
            "model": self.model,
            "binary": self.binary,
            "base_url": rig.model.url + self.path,
        }
        return table | {"api_key_env": "DUMMY_KEY", "requires_approval": False} | keys

    def spawn(self, rig, table=None, **config):
        home = rig.folder / "home"
        home.mkdir(exist_ok=True)
        return rig.spawn(
            table or self.table(rig), environment={"HOME": str(home), "DUMMY_KEY": KEY}, **config
        )

    def shell(self, command, **options):
        if self.name == "claude":
            return calls(("Bash", {"command": command}), **options)
        return calls(("exec_command", {"cmd": command, "yield_time_ms": 30_000, "login": False}), **options)


CLAUDE = Cli("claude", "claude-sonnet-5-5", "")
CODEX = Cli("codex", "gpt-5.5", "/v1")
