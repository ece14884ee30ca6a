"""Asking the fleet's gateway, from inside a sandbox, whether it is there.

The one HTTP client that every image has is git. So the gateway answers as a repository with a single branch.
"""

import asyncio
import re
import shlex
import time
import uuid

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import line
from outpost_temporal.domain.waits import on_stall
from outpost_temporal.sandbox.capabilities import GatewayAddress
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.sandbox.processes import Processes

ANSWER_S = 60
"""How long a gateway may be away as a sandbox is opened."""
ENFORCEMENT_S = 15
"""How long a cluster gets to put a policy in force."""

_ATTEMPT_S = 4
_SILENCES = 2
_PLAIN_GIT = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1", "no_proxy": "*"}


class GatewayProbe:
    def __init__(self, processes: Processes, address: GatewayAddress) -> None:
        self._processes = processes
        self.address = address
        self._complaint = ""

    async def instance(self, port: int | None = None) -> str | None:
        """The id of the gateway's process. None if none answers."""
        address, processes = self.address._replace(port=port or self.address.port), self._processes
        command = shlex.join(
            ["git", "-C", "/", "ls-remote", f"http://{address.netloc}/hello/{processes.site.name}"]
        )
        process = processes[f"hello-{uuid.uuid4().hex[:12]}"]
        done = await complete(process, Launch(command, _PLAIN_GIT, deadline_s=_ATTEMPT_S), Masker(), 1000)
        process.discard()
        self._complaint = line(done.stderr, 300) or "It timed out."
        found = re.search(r"refs/heads/(\w+)", done.stdout)
        return found[1] if found else None

    async def require_answer(self, port: int | None = None) -> str:
        began = time.monotonic()
        try:
            while (instance := await self.instance(port)) is None:
                if time.monotonic() - began > ANSWER_S:
                    raise OutpostError("sandbox", self.why_not(port))
                on_stall.get()(self.why_not(port))
                await asyncio.sleep(1)
        finally:
            on_stall.get()(None)
        return instance

    def why_not(self, port: int | None = None) -> str:
        """After `instance` has found none."""
        return (
            f"The sandbox cannot reach the gateway at {self.address.host}, port {port or self.address.port}: "
            f"{self._complaint} Start `outpost-temporal gateway` there, or correct the sandbox's `gateway`."
        )

    async def falls_silent(self, port: int) -> bool:
        """Whether the port soon stops answering, and more than once in a row."""
        give_up_at, silences = time.monotonic() + ENFORCEMENT_S, 0
        while silences < _SILENCES:
            silences = 0 if await self.instance(port) else silences + 1
            if not silences:
                if time.monotonic() > give_up_at:
                    return False
                await asyncio.sleep(0.5)
        return True
