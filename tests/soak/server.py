"""A Temporal server that can be killed, and comes back with its data at the same address."""

import asyncio
import subprocess

from temporalio.client import Client

from tests.rig import needs
from tests.rig.server import UNTHROTTLED, free_port
from tests.rig.waiting import until


class Server:
    def __init__(self, folder):
        needs.require("temporal")
        self._folder, self._port = folder, free_port()
        self.address = f"127.0.0.1:{self._port}"

    async def start(self):
        """Returns a client, which also outlives restarts."""
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", *UNTHROTTLED]
        command += ["--port", str(self._port), "--db-filename", str(self._folder / "temporal.db")]
        with (self._folder / "temporal.log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        return await until(self._connect)

    async def kill(self):
        self._process.kill()
        await asyncio.to_thread(self._process.wait)

    async def _connect(self):
        assert self._process.poll() is None, f"the server exited: see {self._folder}/temporal.log"
        try:
            return await Client.connect(self.address)
        except RuntimeError:
            return None
