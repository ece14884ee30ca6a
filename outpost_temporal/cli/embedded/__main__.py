"""The pair in the background. `standby.py` starts it."""

import asyncio
import os
import sys
from contextlib import suppress
from importlib import import_module

from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.cli.embedded.standby import wait_for_folder
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.lazy import collect_garbage_rarely

_SLOW_IMPORTS = (f"{__package__}.pair", "outpost_temporal.harness.providers.transport", "genai_prices.data")


async def _serve(folder: Folder) -> None:
    from outpost_temporal.cli.embedded.pair import Pair

    os.chdir(folder.path)
    async with Pair(folder) as pair:
        await pair.run(until_idle=True)


if __name__ == "__main__":
    collect_garbage_rarely()
    with suppress(Exception):  # It will come again, once there is a log to tell.
        for module in _SLOW_IMPORTS:
            import_module(module)
    try:
        asyncio.run(_serve(Folder(wait_for_folder())))
    except OutpostError as error:
        sys.exit(error.message)
