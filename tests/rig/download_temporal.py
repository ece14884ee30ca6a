"""Saves the SDK's download of the `temporal` command at the path given. `make temporal` runs this."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from temporalio.testing import WorkflowEnvironment


async def download(destination):
    with tempfile.TemporaryDirectory() as folder:
        # The SDK downloads a server only in order to start it.
        server = await WorkflowEnvironment.start_local(download_dest_dir=folder, dev_server_log_level="never")
        await server.shutdown()
        shutil.move(min(Path(folder).glob("temporal*")), destination)


if __name__ == "__main__":
    try:
        asyncio.run(download(sys.argv[1]))
    except RuntimeError as error:
        sys.exit(f"Could not download Temporal: {error}\nInstall it from https://docs.temporal.io/cli.")
