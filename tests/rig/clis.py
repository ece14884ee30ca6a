"""The real agent CLIs that `make` installs, pointed at the scripted model."""

from dataclasses import dataclass

from tests.rig import needs
from tests.rig.rig import calls

KEY = "dummy-key-0123456789"


def modules():
    """The `node_modules` folder that holds the CLIs."""
    needs.require("agents")
    return (needs.TOOLS / "agents/node_modules").resolve()


@dataclass(frozen=True)
class Cli:
    name: str
    model: str
    path: str

    @property
    def binary(self):
        return modules() / ".bin" / self.name

    @property
    def native_binary(self):
        """The program itself, which runs in an image that has no Node."""
        native = {
            "claude": "@anthropic-ai/claude-code-linux-*/claude",
            "codex": "@openai/codex-linux-*/vendor/*/bin/codex",
        }
        return next(modules().glob(native[self.name]))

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


@dataclass(frozen=True)
class AcpCli(Cli):
    """An ACP agent. Each has a need and a target of `make` under its own name."""

    shell_tool: str

    @property
    def binary(self):
        needs.require(self.name)
        return needs.TOOLS / self.name / "node_modules/.bin" / self.name

    def shell(self, command, **options):
        return calls((self.shell_tool, {"command": command, "description": "A command."}), **options)

    def edit(self, path, old, new):
        return calls(
            {
                "copilot": ("edit", {"path": path, "old_str": old, "new_str": new}),
                "gemini": (
                    "replace",
                    {"file_path": path, "old_string": old, "new_string": new, "instruction": "Do."},
                ),
                "opencode": ("edit", {"filePath": path, "oldString": old, "newString": new}),
            }[self.name]
        )


COPILOT = AcpCli("copilot", "gpt-4.1", "/v1", "bash")
GEMINI = AcpCli("gemini", "gemini-2.5-pro", "", "run_shell_command")
OPENCODE = AcpCli("opencode", "gpt-4.1", "/v1", "bash")
CLAUDE = Cli("claude", "claude-sonnet-5-5", "")
CODEX = Cli("codex", "gpt-5.5", "/v1")
