"""Runs the gateway for the folder that is given. A worker starts this when it needs one."""

import asyncio
import resource
import sys
from contextlib import suppress
from pathlib import Path

from outpost_temporal.agents.pricing import priced
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.files import locked
from outpost_temporal.gateway.records import Folder
from outpost_temporal.gateway.server import Gateway


async def main(folder: Folder) -> None:
    gateway = Gateway(folder)
    async with locked(folder.path / "lock"):
        await gateway.listen()
        try:
            priced(None, "", Tokens())  # Loads the price list while the first CLI is still starting.
            await gateway.run()
        finally:
            gateway.close()
    await gateway.drain()


with suppress(ValueError):  # macOS reports a hard limit that it does not grant.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
asyncio.run(main(Folder(Path(sys.argv[1]))))
