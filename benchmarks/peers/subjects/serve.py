"""A subject's worker. Its stdin is a two-way pipe: for each (workflow id, steps) it runs, and sends the run's id.

A subject is a module with `plugins()`, `WORKER` (options for its worker), and `start(client, steps, **options)`.
"""

import asyncio
import importlib
import sys
from datetime import timedelta
from multiprocessing.connection import Connection

from temporalio.client import Client
from temporalio.worker import Worker

# Temporal retries a broken workflow for ever, which would hang the benchmark.
PATIENCE = timedelta(minutes=3)


async def serve(name, address):
    subject = importlib.import_module(name)
    client = await Client.connect(address, plugins=subject.plugins())
    line = Connection(sys.stdin.fileno())
    async with Worker(client, task_queue=name, build_id="bench", **subject.WORKER):
        while True:
            workflow_id, steps = await asyncio.to_thread(line.recv)
            handle = await subject.start(
                client, steps, id=workflow_id, task_queue=name, execution_timeout=PATIENCE
            )
            await handle.result()
            line.send(handle.first_execution_run_id)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
