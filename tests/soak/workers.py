"""Worker processes, restarted whenever they end, as a service manager would."""

import asyncio

from tests.rig import docker
from tests.rig.clis import CLAUDE, KEY, modules
from tests.rig.rig import MODEL
from tests.rig.waiting import until
from tests.rig.worker import WorkerProcess, write_config


def agent_tables(model_url, ledger):
    common = {"model": MODEL, "base_url": model_url, "api_key_env": "DUMMY_KEY", "requires_approval": False}
    loop = common | {"provider": "anthropic", "tools": ["shell"]}
    claude = common | {"cli": "claude", "binary": CLAUDE.binary}
    native = next(modules().glob("@anthropic-ai/claude-code-linux-*/claude"))
    notes = {"source": str(ledger.folder), "target": str(ledger.folder)}
    clis = {"source": str(modules()), "target": "/opt/agents", "read_only": True}
    return {
        "loop-host": loop,
        "loop-docker": loop | {"sandbox": docker.sandbox_table(None, notes)},
        "claude-host": claude,
        "claude-docker": claude
        | {
            "binary": f"/opt/agents/{native.relative_to(modules())}",
            "sandbox": docker.sandbox_table(None, notes, clis, network="host"),
        },
    }


class Supervised:
    def __init__(self, address, path, config, tally):
        self._address, self._config, self._tally = address, write_config(path, config), tally
        home = path.parent / "home"
        home.mkdir(exist_ok=True)
        self._environment = {"HOME": str(home), "DUMMY_KEY": KEY, **docker.environment()}
        self._log = path.with_suffix(".log")
        self._log.touch()

    async def __aenter__(self):
        self._spawn()
        self._watching = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *_):
        self._watching.cancel()
        await self._worker.stop()

    @property
    def serving(self):
        """Whether it has started, and has not been told to end."""
        return not self._signalled and self._starts() > self._starts_before

    def send(self, how):
        self._signalled = True
        self._worker.process.send_signal(how)

    def _starts(self):
        return self._log.read_bytes().count(b"worker started")

    def _spawn(self):
        self._signalled, self._starts_before = False, self._starts()
        environment = self._environment | {"PYTHONUNBUFFERED": "1"}
        self._worker = WorkerProcess(self._address, self._config, environment)

    async def _watch(self):
        while True:
            await until(lambda: self._worker.process.poll() is not None, timeout_s=None)
            if not self._signalled:
                self._tally["workers that exited " + ("unasked" if self.serving else "while starting")] += 1
            self._spawn()
