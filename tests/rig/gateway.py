"""A real gateway process, and grants for it that no dispatch stands behind."""

import itertools
import os
import signal

import psutil

from outpost_temporal.domain.budget import Allowance
from outpost_temporal.gateway.link import Attachment, running
from outpost_temporal.gateway.records import Folder, Grant, Handover, hash_of, new_token
from outpost_temporal.gateway.spend import SpendFile

REAL_KEY = "real-key-0123456789abcdefghij"


async def kill_gateway(state):
    """SIGKILL the gateway of a state folder. False if it has none."""
    if hello := await running(Folder(state / "gateway")):
        os.kill(hello.pid, signal.SIGKILL)
    return hello is not None


class Gateway:
    def __init__(self, state):
        self.state, self.folder = state, Folder(state / "gateway")
        self.attachments, self._turns = [], itertools.count()

    async def grant(self, upstream, format="anthropic", *, bounds=None, handover=None, **fields):
        """Returns the token, and the turn's spend record."""
        self.name = f"site.{next(self._turns)}"
        token, spend = new_token(self.name), self.state / f"{self.name}.spend"
        fields = {"door": None, "allowance": Allowance(bounds=bounds or {}), **fields}
        grant = Grant(token_hashes=(hash_of(token),), format=format, upstream=upstream, spend=spend, **fields)
        self.folder.write(self.name, grant)
        self.attachments.append(attachment := Attachment(self.folder, sibling=False))
        self.hello = await attachment.hand_over(Handover(name=self.name, key=REAL_KEY, **handover or {}))
        self.url = f"http://127.0.0.1:{self.hello.port}"
        return token, SpendFile(spend)

    @property
    def process(self):
        return psutil.Process(self.hello.pid)

    def lose_worker(self):
        for attachment in self.attachments:
            attachment.release()

    def __enter__(self):
        self.state.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_):
        self.lose_worker()
        self.folder.socket.unlink(missing_ok=True)
