"""The pair in the background. Its arguments are the state folder, and the descriptor of the held lock."""

import asyncio
import os
import sys
from pathlib import Path

from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.lazy import importing_quickly


async def _serve(folder: Folder) -> None:
    with importing_quickly():
        from outpost_temporal.cli.embedded.pair import Pair

    async with Pair(folder) as pair:
        await pair.run(until_idle=True)


if __name__ == "__main__":
    # A child that outlived this process would hold the lock against its successor.
    os.set_inheritable(int(sys.argv[2]), False)
    try:
        asyncio.run(_serve(Folder(Path(sys.argv[1]))))
    except OutpostError as error:
        sys.exit(error.message)
